"""A `Network` around an `Encoder`, and band groups for any other RGB network."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ferryman.core.labels import class_name
from ferryman.core.preprocessing import Preprocessing
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding.input_format import input_format, overridden_by
from ferryman.embedding.module_network import ModuleNetwork
from ferryman.embedding.network import (
    Arrays,
    Network,
    NetworkSpec,
    NoClassifierError,
    OnnxForm,
    Role,
    Runner,
)
from ferryman.embedding.outputs import check_outputs, class_names
from ferryman.embedding.transformer_blocks import fuse_blocks
from ferryman.embedding.winograd import use_winograd
from ferryman.encoders.bands import STATISTICS_WEIGHT, BandGroups
from ferryman.encoders.encoder import Encoder, WithoutNormalising, fingerprint_of
from ferryman.encoders.networks import output_width
from ferryman.encoders.programs import copy_sharing_weights, onnx_graph
from ferryman.encoders.stages import Staged


def around_encoder(encoder: Encoder, spec: NetworkSpec, role: Role) -> Network:
    """Wrap an encoder as a `Network`. It is changed, so it must not be the user's own copy."""
    origin = encoder.origin
    if role is Role.MODEL and origin.get("method") != "supervised":
        raise NoClassifierError(encoder.name)
    stored = [class_name(name) or name for name in origin.get("class_names", ())]
    names = class_names(spec.classes) or stored or None
    if spec.transform is not None:
        encoder.set_channels(3)
        head = [encoder.head] if role is Role.MODEL and encoder.head else []
        refiner = [encoder.refiner] if encoder.refiner else []
        body = [WithoutNormalising(encoder)] if encoder._joined else [encoder.backbone, *refiner]
        module = nn.Sequential(*body, *head).eval()
        return ModuleNetwork(spec, role, module, input_format(spec), names if head else None)
    if spec.image_size not in (None, encoder.preprocessing.image_size):
        output_width(encoder.backbone, encoder.name, spec.image_size or 0)
    encoder.set_preprocessing(overridden_by(replace(spec, resize=None), encoder.preprocessing))
    return EncoderNetwork(encoder.eval(), spec, role, names)


def origin_of(network: Network) -> dict[str, Any]:
    """Return how the network was trained, which is known only for an `Encoder`."""
    return network.encoder.origin if isinstance(network, EncoderNetwork) else {}


class EncoderNetwork:
    """An `Encoder` as a `Network`. As a model, it is a supervised run whose head gives logits."""

    def __init__(
        self,
        encoder: Encoder,
        spec: NetworkSpec | None = None,
        role: Role = Role.ENCODER,
        class_names: list[str] | None = None,
    ) -> None:
        self.encoder, self.spec, self.role = encoder, spec or NetworkSpec(encoder), role
        self.name, self.class_names = encoder.name, class_names
        self.preprocessing: Preprocessing | None = encoder.preprocessing
        self.resize: NetworkInput | Transformed = NetworkInput(encoder.preprocessing)

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    @property
    def channels(self) -> int:
        return self.encoder.channels

    def fingerprint(self, layer: str) -> str:
        return self.encoder.fingerprint(layer)

    def as_encoder(self) -> Encoder:
        return self.encoder

    @property
    def is_built_here(self) -> bool:
        """Whether its code is Ferryman's, timm's or transformers', and so safe to rearrange."""
        return self.encoder.architecture["family"] != "module"

    def runner(self, device: torch.device, layer: str) -> Runner:
        return self.runners(device, layer, 1)[0]

    def runners(
        self, device: torch.device, layer: str, most: int, with_patches: bool = False
    ) -> list[Runner]:
        """Return up to `most` runners that share weights but no module, and can run at once."""
        encoder = copy.deepcopy(self.encoder).eval()
        if self.is_built_here:
            if not isinstance(encoder.backbone, Staged):  # Its hooks cannot be traced.
                _fold_norms(encoder.backbone)
            encoder.to(memory_format=torch.channels_last)
            if device.type == "cpu":
                use_winograd(encoder.backbone)
                fuse_blocks(encoder.backbone, with_patches)
        encoder.to(device)
        others = [copy_sharing_weights(encoder) for _ in range(most - 1) if self.is_built_here]
        return [EncoderRunner(self, each, layer) for each in (encoder, *others)]

    def onnx_form(self, layer: str, example: Tensor) -> OnnxForm:
        def graph() -> Any:
            encoder = copy_sharing_weights(self.encoder).eval()
            fuse_blocks(encoder.backbone, with_patches=not self.is_built_here)
            return onnx_graph(encoder, example / 255)

        return OnnxForm(
            graph,
            lambda batch: (batch / 255).contiguous().numpy(),
            lambda found: self.outputs(self.encoder, layer, torch.from_numpy(found[0])),
        )

    @torch.inference_mode()
    def outputs(
        self, encoder: Encoder, layer: str, features: Tensor, with_part: bool = True
    ) -> Arrays:
        """Return the embeddings, and any logits and reference parts, for an encoder's features."""
        found = {"embeddings": encoder.project(features) if layer == "head" else features}
        if self.role is Role.MODEL:
            found["logits"] = encoder.project(features)
        arrays = {key: values.float().cpu().numpy() for key, values in found.items()}
        if with_part and encoder.centres is not None and encoder.bands is None:
            arrays["part"] = (encoder.project(features) @ encoder.centres.T).argmax(1).cpu().numpy()
        check_outputs(arrays, self.name, self.class_names)
        return arrays


@dataclass(frozen=True)
class EncoderRunner:
    """A runner with its own copy of the encoder, whose layers a caller may watch while it runs."""

    network: EncoderNetwork
    encoder: Encoder
    layer: str
    with_part: bool = True  # Finding DM's part takes a pass through the head.

    @torch.inference_mode()
    def __call__(self, images: Tensor) -> Arrays:
        return self.network.outputs(self.encoder, self.layer, self.encoder(images), self.with_part)


def _fold_norms(backbone: nn.Module) -> None:
    """Merge each batch norm into the layer before it, which saves a pass over memory.

    The layers are replaced within the network, so that its stages keep their names.
    """
    if not any(type(module) is nn.BatchNorm2d for module in backbone.modules()):
        return
    from torch.fx.experimental.optimization import fuse

    def called(graph: Any) -> set[str]:
        return {node.target for node in graph.graph.nodes if node.op == "call_module"}

    try:
        graph = torch.fx.symbolic_trace(backbone)
        before = called(graph)
        fused = fuse(graph, inplace=True, no_trace=True)
    except Exception:  # Not every network can be traced, and such a one merely runs slower.
        return
    kept = called(fused)
    for name in before:
        backbone.set_submodule(name, fused.get_submodule(name) if name in kept else nn.Identity())


def for_channels(network: Network, channels: int) -> Network:
    """Make a network take this many bands. One that cannot is returned unchanged."""
    if isinstance(network, EncoderNetwork):
        network.encoder.set_channels(channels)
    elif channels > network.channels == 3 and isinstance(network.resize, NetworkInput):
        return BandedNetwork(network, channels)
    return network


class BandedNetwork:
    """Runs an RGB network that is not an `Encoder`, such as an ONNX file, on more bands."""

    def __init__(self, network: Network, channels: int) -> None:
        self.rgb, self.channels = network, channels
        self.spec, self.name, self.class_names = network.spec, network.name, network.class_names
        self.resize, self.preprocessing = network.resize, network.preprocessing

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    def fingerprint(self, layer: str) -> str:
        return fingerprint_of([self.rgb.fingerprint(layer), self.channels, STATISTICS_WEIGHT])

    def as_encoder(self) -> Encoder:
        encoder = self.rgb.as_encoder()
        encoder.set_channels(self.channels)
        return encoder

    def runner(self, device: torch.device, layer: str) -> Runner:
        run, splitter = self.rgb.runner(device, layer), BandGroups.around(self.channels, 1)

        def in_groups(batch: torch.Tensor) -> Arrays:
            features = torch.from_numpy(run(splitter.split(batch))["embeddings"])
            merged = BandGroups.around(self.channels, features.shape[1]).merge(
                features, batch.cpu()
            )
            return {"embeddings": np.asarray(merged)}

        return in_groups
