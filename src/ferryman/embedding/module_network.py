"""A `Network` around any torch module, which is run as it is."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError, cause_of, is_out_of_memory
from ferryman.core.warnings import warn
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding import outputs
from ferryman.embedding.head_tap import HeadTap
from ferryman.embedding.input_format import InputFormat
from ferryman.embedding.lowering import Lowered, traced
from ferryman.embedding.network import (
    Arrays,
    NetworkSpec,
    Role,
    Runner,
    blank_input,
    require_backbone_layer,
)
from ferryman.encoders.encoder import Encoder, fingerprint_of
from ferryman.encoders.networks import output_width

_ANY_BATCH = (1, 2**20)
_ROUNDING = 1e-2


class Tapped(nn.Module):
    """Called, it gives the features: those before the head, or without one the output itself."""

    def __init__(self, module: nn.Module, has_head: bool, classes: list[str] | None) -> None:
        super().__init__()
        self.module, self.has_head, self.classes = module, has_head, classes

    def forward(self, images: Tensor) -> Tensor:
        if self.has_head:
            features = self.read(images)[0]
        else:
            features = _features_among(_named(self.module(images)), images, or_first=True)
        if features is None:
            raise ValueError("no linear layer was found at its end, to take features from")
        return features

    def read(self, images: Tensor) -> tuple[Tensor | None, Tensor, HeadTap]:
        """The features if there are any, and the scores of the classes."""
        with HeadTap() as tap:
            given = self.module(images)
        named = _named(given)
        widths = {name: values.shape[-1] for name, values in named.items()}
        scores = named[outputs.score_output(widths, self.classes)]
        features = _features_among(named, images, or_first=not self.has_head)
        if features is None and tap.features is not None and tap.width == scores[0].numel():
            features = tap.features
            # A head of convolutions keeps the channels first, and a linear one last.
            features = features.movedim(-1, 1) if tap.is_linear and features.ndim == 4 else features
            features = outputs.pooled(features, _aspect(images))
        return features, scores, tap


class _Ends(nn.Module):
    """The features if there are any, and the scores."""

    def __init__(self, tapped: Tapped) -> None:
        super().__init__()
        self.tapped = tapped

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(each.clone() for each in self.tapped.read(images)[:2] if each is not None)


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
    """`module` must be its own copy, in evaluation mode."""

    spec: NetworkSpec
    role: Role
    module: nn.Module
    format: InputFormat
    class_names: list[str] | None = None
    has_head: bool = False  # Known although the classes are not.
    batch_sizes: tuple[int, int] = _ANY_BATCH
    dtype: torch.dtype = torch.float32

    def __post_init__(self) -> None:
        self.name, self._has_warned = self.spec.name, False
        self.resize, self.preprocessing = self.format.resize, self.format.preprocessing
        self.channels = self.format.channels
        has_head = self.has_head or self.role is Role.MODEL or self.class_names is not None
        self.tapped = Tapped(self.module, has_head, self.class_names)
        if not isinstance(self.resize, Transformed):
            self._try_out(self.resize.size)

    def _try_out(self, size: int) -> None:
        noise = torch.rand(1, self.channels, size, size, generator=torch.Generator().manual_seed(0))
        found = outputs.in_allowed_batches(self._read, noise[[0] * 4], *self.batch_sizes)
        for values in self._check(found).values():
            if np.ptp(values, axis=0).max() > _ROUNDING * np.abs(values).max() + 1e-4:
                raise outputs.left_to_chance(self.name)

    def example(self) -> Tensor:
        """One black image, as the module takes it."""
        pixels = torch.tensor(blank_input(self.resize, self.channels))
        return self._input(pixels.permute(2, 0, 1)[None])

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    def fingerprint(self, layer: str) -> str:
        return fingerprint_of([self.format.identity, self.tapped.has_head], self.module)

    def runner(self, device: torch.device, layer: str) -> Runner:
        require_backbone_layer(self.name, layer)
        tapped = self.tapped if device.type == "cpu" else copy.deepcopy(self.tapped).to(device)
        read = partial(self._read, tapped=tapped)
        return lambda batch: self._check(outputs.in_allowed_batches(read, batch, *self.batch_sizes))

    def lowered(self, layer: str, example: Tensor) -> Lowered:
        size = self.batch_sizes[0]
        images = self._input(example[[0] * size])
        with torch.no_grad():
            features, _, tap = self.tapped.read(images)

        def arrays(found: list[np.ndarray]) -> Arrays:
            ends = [torch.from_numpy(each) for each in found]
            return self._arrays(None if features is None else ends[0], ends[-1], tap)

        return Lowered(
            lambda: traced(_Ends(self.tapped), images),
            lambda batch: self._input(batch).numpy(),
            arrays,
            size,
        )

    def as_encoder(self) -> Encoder:
        if isinstance(self.resize, NetworkInput) and len(self.resize.preprocessing.mean) != 3:
            raise FerrymanError(f"{self.name} does not take RGB images, as an encoder here must.")
        if isinstance(self.resize, Transformed):
            raise FerrymanError(
                f"The preprocessing of {self.name} is code, which cannot be stored. For a square "
                "RGB input, give image_size, mean and std in its place."
            )
        wanted, backbone = self.resize.preprocessing, self.tapped
        width = output_width(backbone, self.name, wanted.image_size)
        architecture = {"family": "module", "name": self.name}
        origin = {"method": None, "init": f"{self.name}'s own"}
        return Encoder(backbone, width, wanted, architecture, origin).eval()

    @torch.no_grad()
    def _read(self, batch: Tensor, tapped: Tapped | None = None) -> Arrays:
        try:
            features, scores, tap = (tapped or self.tapped).read(self._input(batch))
        except Exception as error:  # It is the user's code.
            if is_out_of_memory(error):
                raise
            raise FerrymanError(
                f"{self.name} fails on images of {batch.shape[3]} × {batch.shape[2]} px "
                f"({cause_of(error)}). Give the --image-size that it was trained with."
            ) from error
        return self._arrays(features, scores, tap)

    def _input(self, batch: Tensor) -> Tensor:
        images = self.format.normalised(batch)
        return (images if self.dtype.is_floating_point else images.round()).to(self.dtype)

    def _arrays(self, features: Tensor | None, scores: Tensor, tap: HeadTap) -> Arrays:
        arrays = {} if features is None else {"embeddings": features.float().cpu().numpy()}
        if self.role is Role.MODEL:
            scores = scores.float() if scores.is_floating_point() else scores
            squashed = tap.sigmoid_follows and bool(((scores >= 0) & (scores <= 1)).all())
            arrays["logits"] = outputs.as_logits(scores.cpu().numpy(), squashed, self.name)
        elif tap.is_linear and features is tap.result and not self._has_warned:
            self._has_warned = True
            warn(
                f"{self.name} ends in a linear layer, whose {tap.width} outputs are taken as the "
                "embedding. If that layer is a classifier, pass the network as --model, or give "
                "load_network its classes to embed with the features before it."
            )
        return arrays

    def _check(self, arrays: Arrays) -> Arrays:
        outputs.check_outputs(arrays, self.name, self.class_names)
        return arrays


def first_channels(module: nn.Module) -> int | None:
    """What the module's first convolution takes, unless that is RGB or cannot be told."""
    taken = [layer.in_channels for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    # The layer that was defined first need not run first.
    if not taken or taken[0] == 3 or (taken[0] > 1 and (3 in taken or min(taken) < taken[0])):
        return None
    return taken[0]
