"""A `Network` around any torch module, which is run as it is."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ferryman.core.errors import FerrymanError, cause_of, is_out_of_memory
from ferryman.core.warnings import warn
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding import outputs
from ferryman.embedding.input_format import InputFormat
from ferryman.embedding.network import (
    Arrays,
    NetworkSpec,
    OnnxForm,
    Role,
    Runner,
    blank_input,
    require_backbone_layer,
)
from ferryman.encoders.encoder import Encoder, fingerprint_of
from ferryman.encoders.networks import output_width
from ferryman.encoders.programs import onnx_graph

_aten = torch.ops.aten
_LINEAR = (functional.linear, _aten.linear.default)
_CONVOLUTION = (functional.conv2d, _aten.conv2d.default, _aten.convolution.default)
_SIGMOID = (torch.sigmoid, functional.sigmoid, Tensor.sigmoid, _aten.sigmoid.default)
_ANY_BATCH = (1, 2**20)
_ROUNDING = 1e-2


class HeadRecorder(TorchFunctionMode):
    """Records the input of a module's last linear layer or convolution.

    It watches calls and not submodules, so it also sees functional heads and exported graphs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.features: Tensor | None = None
        self.result: Tensor | None = None
        self.width = 0  # The number of outputs of that layer.
        self.is_linear = self.sigmoid_follows = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        with_bias_first = func is _aten.addmm.default
        if args and (with_bias_first or func in _LINEAR or func in _CONVOLUTION):
            self.features, self.result = args[with_bias_first], result
            self.is_linear, self.sigmoid_follows = func not in _CONVOLUTION, False
            self.width = result.shape[-1 if self.is_linear else 1]
        elif func in _SIGMOID:
            self.sigmoid_follows = True
        return result


class FeatureModule(nn.Module):
    """A module that returns another's features: the input of its head, or else its output."""

    def __init__(self, module: nn.Module, has_head: bool, classes: list[str] | None) -> None:
        super().__init__()
        self.module, self.has_head, self.classes = module, has_head, classes

    def forward(self, images: Tensor) -> Tensor:
        if self.has_head:
            features = self.read(images)[0]
        else:
            features = _features_among(_named(self.module(images)), images, or_first=True)
        if features is None:
            raise ValueError("it has no final linear layer whose input could be the features")
        return features

    def read(self, images: Tensor) -> tuple[Tensor | None, Tensor, HeadRecorder]:
        """Return the features if there are any, the class scores, and what was seen of the head."""
        with HeadRecorder() as head:
            given = self.module(images)
        named = _named(given)
        widths = {name: values.shape[-1] for name, values in named.items()}
        scores = named[outputs.score_output(widths, self.classes)]
        features = _features_among(named, images, or_first=not self.has_head)
        if features is None and head.features is not None and head.width == scores[0].numel():
            features = head.features
            # A head of convolutions keeps the channels first, and a linear one last.
            features = (
                features.movedim(-1, 1) if head.is_linear and features.ndim == 4 else features
            )
            features = outputs.pooled(features, _aspect(images))
        return features, scores, head


class _FeaturesAndScores(nn.Module):
    """A module that returns the features if there are any, and the scores."""

    def __init__(self, feature_module: FeatureModule) -> None:
        super().__init__()
        self.feature_module = feature_module

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(
            each.clone() for each in self.feature_module.read(images)[:2] if each is not None
        )


def _named(given: Any) -> dict[str, Tensor]:
    if not isinstance(given, Mapping):
        given = dict(enumerate(given if isinstance(given, tuple | list) else [given]))
    if named := {str(key): value for key, value in given.items() if isinstance(value, Tensor)}:
        return named
    raise ValueError("it returns no tensor")


def _aspect(images: Tensor) -> float:
    return int(images.shape[2]) / int(images.shape[3])


def _features_among(named: dict[str, Tensor], images: Tensor, or_first: bool) -> Tensor | None:
    names = [name for name in outputs.FEATURE_NAMES if name in named] + [*named] * or_first
    return outputs.pooled(named[names[0]], _aspect(images)) if names else None


@dataclass(eq=False, repr=False)
class ModuleNetwork:
    """Any torch module as a `Network`. `module` must be a private copy, in evaluation mode."""

    spec: NetworkSpec
    role: Role
    module: nn.Module
    format: InputFormat
    class_names: list[str] | None = None
    has_head: bool = False  # It is known to have a head, even if its classes are not named.
    batch_sizes: tuple[int, int] = _ANY_BATCH
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        self.name, self._has_warned = self.spec.name, False
        self.resize, self.preprocessing = self.format.resize, self.format.preprocessing
        self.channels = self.format.channels
        has_head = self.has_head or self.role is Role.MODEL or self.class_names is not None
        self.feature_module = FeatureModule(self.module, has_head, self.class_names)
        if not isinstance(self.resize, Transformed):
            self._check_repeatable(self.resize.size)

    def _check_repeatable(self, size: int) -> None:
        noise = torch.rand(1, self.channels, size, size, generator=torch.Generator().manual_seed(0))
        found = outputs.in_allowed_batches(self._read, noise[[0] * 4], *self.batch_sizes)
        for values in self._check(found).values():
            if np.ptp(values, axis=0).max() > _ROUNDING * np.abs(values).max() + 1e-4:
                raise outputs.training_mode_error(self.name)

    def example(self) -> Tensor:
        """Return one black image, as the module takes it."""
        pixels = torch.tensor(blank_input(self.resize, self.channels))
        return self._input(pixels.permute(2, 0, 1)[None])

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    def fingerprint(self, layer: str) -> str:
        return fingerprint_of([self.format.identity, self.feature_module.has_head], self.module)

    def runner(self, device: torch.device, layer: str) -> Runner:
        require_backbone_layer(self.name, layer)
        feature_module = (
            self.feature_module
            if device.type == "cpu"
            else copy.deepcopy(self.feature_module).to(device)
        )
        read = partial(self._read, feature_module=feature_module)
        return lambda batch: self._check(outputs.in_allowed_batches(read, batch, *self.batch_sizes))

    def onnx_form(self, layer: str, example: Tensor) -> OnnxForm:
        size = self.batch_sizes[0]
        images = self._input(example[[0] * size])
        with torch.no_grad():
            features, _, head = self.feature_module.read(images)

        def arrays(found: list[np.ndarray]) -> Arrays:
            ends = [torch.from_numpy(each) for each in found]
            return self._arrays(None if features is None else ends[0], ends[-1], head)

        return OnnxForm(
            lambda: onnx_graph(_FeaturesAndScores(self.feature_module), images),
            lambda batch: self._input(batch).numpy(),
            arrays,
            size,
        )

    def as_encoder(self) -> Encoder:
        if isinstance(self.resize, NetworkInput) and len(self.resize.preprocessing.mean) != 3:
            raise FerrymanError(
                f"{self.name} does not take RGB images, so it cannot be stored, exported or "
                "trained as an encoder."
            )
        if isinstance(self.resize, Transformed):
            raise FerrymanError(
                f"The preprocessing of {self.name} is code, which cannot be stored. For a square "
                "RGB input, give image_size, mean and std instead."
            )
        wanted, backbone = self.resize.preprocessing, self.feature_module
        width = output_width(backbone, self.name, wanted.image_size)
        architecture = {"family": "module", "name": self.name}
        origin = {"method": None, "init": f"{self.name}'s own"}
        return Encoder(backbone, width, wanted, architecture, origin).eval()

    @torch.no_grad()
    def _read(self, batch: Tensor, feature_module: FeatureModule | None = None) -> Arrays:
        try:
            features, scores, head = (feature_module or self.feature_module).read(
                self._input(batch)
            )
        except Exception as error:  # It is the user's code.
            if is_out_of_memory(error):
                raise
            raise FerrymanError(
                f"{self.name} fails on images of {batch.shape[3]} × {batch.shape[2]} px "
                f"({cause_of(error)}). Give the --image-size that it was trained with."
            ) from error
        return self._arrays(features, scores, head)

    def _input(self, batch: Tensor) -> Tensor:
        images = self.format.normalised(batch)
        return (images if self.dtype.is_floating_point else images.round()).to(self.dtype)

    def _arrays(self, features: Tensor | None, scores: Tensor, head: HeadRecorder) -> Arrays:
        arrays = {} if features is None else {"embeddings": features.float().cpu().numpy()}
        if self.role is Role.MODEL:
            scores = scores.float() if scores.is_floating_point() else scores
            squashed = head.sigmoid_follows and bool(((scores >= 0) & (scores <= 1)).all())
            arrays["logits"] = outputs.as_logits(scores.cpu().numpy(), squashed, self.name)
        elif head.is_linear and features is head.result and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self.name} ends in a linear layer, whose {head.width} outputs are taken as the "
                "embedding. If that layer is a classifier, pass the network as --model, or pass "
                "its classes to load_network so that the features before that layer are used."
            )
        return arrays

    def _check(self, arrays: Arrays) -> Arrays:
        outputs.check_outputs(arrays, self.name, self.class_names)
        return arrays


def first_channels(module: nn.Module) -> int | None:
    """Return the input channels of the first convolution, or None if it is RGB or unknown."""
    taken = [layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    # The layer that was defined first need not run first.
    if not taken or taken[0] == 3 or (taken[0] > 1 and (3 in taken or min(taken) < taken[0])):
        return None
    return taken[0]
