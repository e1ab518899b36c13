"""The size at which an encoder sees a set of images: for the best model, or for a quick start."""

from contextlib import suppress

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import WHOLE
from ferryman.core.warnings import collecting
from ferryman.data.images import ImageSet
from ferryman.data.pixels import typical_side
from ferryman.embedding.embedder import Embedder

_ENLARGED = 1.25
# The quick size takes as long as this many images at the full one, within limits on its side.
_QUICK_IMAGES, _QUICK_FACTORS, _SMALLEST_SLOW_SIZE = 60, (0.25, 0.5), 128


def at_best_size(given: Embedder, images: ImageSet) -> Embedder:
    """A published encoder sees large images a little larger, where small things survive better."""
    spec = given.network.spec
    if spec.image_size or not spec.text.startswith(("hf:", "timm:")):
        return given
    larger, side = (
        _scaled_size(given, _ENLARGED),
        typical_side(images, given.meta["resize"] == WHOLE),
    )
    if (side or 0) >= larger > given.meta["image_size"]:
        return _resized(given, larger) or given
    return given


def at_quick_size(given: Embedder, n: int) -> Embedder | None:
    """None if the encoder is quick as it is, or takes no other size."""
    if given.inference.device.type != "cpu" or given.meta["image_size"] < _SMALLEST_SLOW_SIZE:
        return None
    return _resized(
        given, _scaled_size(given, np.clip((_QUICK_IMAGES / n) ** 0.5, *_QUICK_FACTORS))
    )


def _scaled_size(embedder: Embedder, factor: float) -> int:
    """The encoder's size times `factor`, rounded down to whole patches."""
    encoder = embedder.network.as_encoder()
    first = next((each for each in encoder.backbone.modules() if hasattr(each, "stride")), None)
    stride = int(np.max(getattr(first, "stride", 1)))
    return int(factor * encoder.preprocessing.image_size) // stride * stride


def _resized(embedder: Embedder, size: int) -> Embedder | None:
    other = Embedder(embedder.network.spec, embedder.settings, size)
    with collecting(), suppress(FerrymanError):
        return other if other.meta["image_size"] == size else None
    return None
