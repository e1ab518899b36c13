"""What every network offers, and how a user names one."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.options import PathLike
from ferryman.core.preprocessing import CROP, WHOLE, Preprocessing
from ferryman.core.warnings import warn
from ferryman.data.decoding import ToDecode
from ferryman.data.resizing import NetworkInput, Transformed

if TYPE_CHECKING:
    import torch

    from ferryman.encoders.encoder import Encoder

Arrays: TypeAlias = dict[str, np.ndarray]
# From a batch (N, C, H, W) of what `resize` gives, to `embeddings`, `logits` and `part`, if any.
Runner: TypeAlias = Callable[["torch.Tensor"], Arrays]
AS_STATED = "stated"  # A `resize` that asks for the network's own way.


class Role(Enum):
    ENCODER = "--encoder"
    MODEL = "--model"  # Its own head is run too.


class NoClassifierError(FerrymanError):
    def __init__(self, name: str, cause: str = "it is an encoder, with no classifier") -> None:
        super().__init__(
            f"{name} is not a model that gives each image one class: {cause}. Pass it as "
            "--encoder, or make a model from it with `fit`."
        )


class DeviceError(FerrymanError):
    """A network cannot run on this device, although it can on a CPU."""


@dataclass(frozen=True, eq=False)
class NetworkSpec:
    """`what` is a name, a path or an object. The rest overrules what the network states."""

    what: Any
    weights: PathLike | None = None
    classes: Any = None
    image_size: int | None = None
    mean: Any = None
    std: Any = None
    transform: Callable[..., Any] | None = None
    resize: str | None = None
    channels: int | None = None  # Of the images that it is to embed.

    @classmethod
    def of(cls, given: Any, **options: Any) -> "NetworkSpec":
        """Also takes what `load_network` returned."""
        known = given if isinstance(given, cls) else getattr(given, "spec", None)
        spec = known if isinstance(known, cls) else cls(given)
        return replace(spec, **{key: value for key, value in options.items() if value is not None})

    def as_published(self, role: Role) -> "NetworkSpec":
        """As an encoder, another maker's network sees whole images. Its own way is the crop."""
        if role is Role.MODEL or self.transform is not None:
            return self
        resize = {None: WHOLE, CROP: AS_STATED}.get(self.resize, self.resize)
        return replace(self, resize=resize)

    @property
    def text(self) -> str:
        """Empty for an object."""
        return os.fspath(self.what) if isinstance(self.what, str | os.PathLike) else ""

    @property
    def name(self) -> str:
        own = self.text or type(self.what).__name__
        return own if self.weights is None else f"{own} with {os.fspath(self.weights)}"

    @property
    def weights_file(self) -> Path | None:
        return None if self.weights is None else Path(self.weights)

    def refuse_weights(self) -> None:
        if self.weights is not None:
            raise FerrymanError(
                f"{self.text or 'This network'} has its own weights. Leave out --weights, which "
                "goes with timm:ARCHITECTURE."
            )


class Network(Protocol):
    """Any network, ready to run on images.

    Attributes
    ----------
    name : str
        What results call it.
    class_names : list of str or None
        The class of each of its outputs, if they are known.
    preprocessing : Preprocessing or None
        Its `image_size`, `mean`, `std` and crop. None with a transform of your own.
    """

    spec: NetworkSpec
    name: str
    class_names: list[str] | None
    resize: NetworkInput | Transformed
    preprocessing: Preprocessing | None  # Only nominal where `resize` is a transform.

    @property
    def channels(self) -> int:
        """Of the pixels that it takes: 3, or the number of bands if that is more."""

    def fingerprint(self, layer: str) -> str:
        """Equal exactly when the embeddings are."""

    def runner(self, device: "torch.device", layer: str) -> Runner:
        """It computes in float32 on every device, so that stored embeddings stay comparable."""

    def as_encoder(self) -> "Encoder":
        """The part that embeds, to store, export or train. Raises if it cannot be one."""


def blank_input(resize: NetworkInput | Transformed, channels: int) -> np.ndarray:
    """One black image (H, W, C), resized for a network."""
    return resize(ToDecode(np.zeros((64, 64, channels), np.uint8), Composite(n_bands=channels)))[0]


def require_backbone_layer(name: str, layer: str) -> None:
    if layer != "backbone":
        raise FerrymanError(
            f"{name} has no projection head, since Ferryman did not pretrain it. "
            "Use --layer backbone."
        )


def warn_of_unused_head(name: str) -> None:
    warn(
        f"{name} is a classifier, but as an encoder only the features before its head are used. "
        "To audit or run the classifier itself, pass it as --model."
    )
