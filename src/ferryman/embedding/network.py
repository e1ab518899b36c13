"""The interface that every network offers, and how a user names a network."""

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
AS_STATED = "stated"  # A `resize` that asks for the network's published preprocessing.


class Role(Enum):
    ENCODER = "--encoder"
    MODEL = "--model"  # Its own head is run too.


class NoClassifierError(FerrymanError):
    def __init__(self, name: str, cause: str = "it is an encoder without a classifier") -> None:
        super().__init__(
            f"{name} is not a model that predicts one class per image: {cause}. Pass it as "
            "--encoder, or make a model from it with `fit`."
        )


class MultiLabelError(FerrymanError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} predicts several labels per image (it is multi-label), and not one class. Use "
            "it with --task tags, or pass it as --encoder."
        )


class DeviceError(FerrymanError):
    """A network cannot run on this device, although it can on a CPU."""


@dataclass(frozen=True, eq=False)
class NetworkSpec:
    """A network as a user names it: a name, a path or an object, and options that override it."""

    what: Any
    weights: PathLike | None = None
    classes: Any = None
    image_size: int | None = None
    mean: Any = None
    std: Any = None
    transform: Callable[..., Any] | None = None
    resize: str | None = None
    channels: int | None = None  # The number of bands in the images to embed.
    multi_label: bool = False  # Whether its outputs are taken as tags.

    @classmethod
    def of(cls, given: Any, **options: Any) -> "NetworkSpec":
        """Return the spec of a name, a path, an object or a `Network`, with these options set."""
        known = given if isinstance(given, cls) else getattr(given, "spec", None)
        spec = known if isinstance(known, cls) else cls(given)
        return replace(spec, **{key: value for key, value in options.items() if value is not None})

    def as_published(self, role: Role) -> "NetworkSpec":
        """Resolve `resize` for a third-party network: an encoder sees whole images by default."""
        if role is Role.MODEL or self.transform is not None:
            return self
        resize = {None: WHOLE, CROP: AS_STATED}.get(self.resize, self.resize)
        return replace(self, resize=resize)

    @property
    def text(self) -> str:
        """The name or path that was given. It is empty for an object."""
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
                "is meant for timm:ARCHITECTURE."
            )


class Network(Protocol):
    """Any network, ready to run on images.

    Attributes
    ----------
    name : str
        Its name in results.
    class_names : list of str or None
        The class of each of its outputs, if they are known.
    preprocessing : Preprocessing or None
        Its `image_size`, `mean`, `std` and crop. It is None if you gave your own transform.
    """

    spec: NetworkSpec
    name: str
    class_names: list[str] | None
    resize: NetworkInput | Transformed
    preprocessing: Preprocessing | None  # Only nominal where `resize` is a transform.

    @property
    def channels(self) -> int:
        """The number of channels in its input: 3, or the number of bands if that is larger."""

    def fingerprint(self, layer: str) -> str:
        """Return a digest of the weights, the preprocessing and the layer."""

    def runner(self, device: "torch.device", layer: str) -> Runner:
        """Return a function that runs it in float32, so that all devices give the same result."""

    def as_encoder(self) -> "Encoder":
        """Return the part that embeds, to store, export or train it, or raise an error."""


@dataclass(frozen=True)
class OnnxForm:
    """A network as an ONNX graph, with the steps before and after it that stay in Python.

    The graph takes `batch_size` images at a time. It is slow to build, so `graph` is a function.
    """

    graph: Callable[[], Any]
    before: Callable[["torch.Tensor"], np.ndarray]
    after: Callable[[list[np.ndarray]], Arrays]
    batch_size: int = 1


def blank_input(resize: NetworkInput | Transformed, channels: int) -> np.ndarray:
    """Return one black image (H, W, C), resized for a network."""
    return resize(ToDecode(np.zeros((64, 64, channels), np.uint8), Composite(n_bands=channels)))[0]


def require_backbone_layer(name: str, layer: str) -> None:
    if layer != "backbone":
        raise FerrymanError(
            f"{name} has no projection head, because Ferryman did not pretrain it. "
            "Use --layer backbone."
        )


def warn_of_unused_head(name: str) -> None:
    warn(
        f"{name} is a classifier, but as an encoder only the features before its head are used. "
        "To audit or run the classifier itself, pass it as --model."
    )
