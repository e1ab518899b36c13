"""What each fault of a camera would do to the traits of a reference's own images."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy
from PIL import Image

from ferryman.core.samples import sample_rows
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.drift.traits import square_of, traits_of

Fault = Callable[[np.ndarray], np.ndarray]
_TRIED_ON = 24
_CASTS = (1, 0, -1), (-1, 0, 1), (1, -1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1)


def fault_effects(images: ImageSet, side: int) -> tuple[list[str], np.ndarray]:
    """The cause of each simulated fault, and the mean change of the traits that it brings."""
    causes, faults = zip(*_faults(side), strict=True)

    def effects(pixels: np.ndarray) -> np.ndarray:
        changed = (fault(pixels.astype(np.float32)).round().clip(0, 255) for fault in faults)
        return np.array([traits_of(each) for each in changed]) - traits_of(pixels)

    some = images.take(sample_rows(len(images), _TRIED_ON, 0))
    found = map_images(some, lambda raw: effects(square_of(raw, side)[0]), None, {})
    return list(causes), np.mean([*found], axis=0)


def _faults(side: int) -> Iterator[tuple[str, Fault]]:
    """A mild and a strong form of each, since a strong one is no multiple of a mild one."""
    grain = np.random.default_rng(0).normal(size=(side, side, 3)).astype(np.float32)
    for gain in (0.7, 0.3, 0.08):
        yield "dark", partial(np.multiply, gain)
    yield "dark", lambda x: x - 50
    yield "dark", lambda x: 255 * (x / 255) ** 2
    for gain in (1.3, 2.2):
        yield "bright", partial(np.multiply, gain)
    for lift in (25, 80):
        yield "bright", partial(np.add, lift)
        yield "bright", partial(_lifted, lift)
    yield "bright", lambda x: 255 * (x / 255) ** 0.5
    for width in (0.5, 1.0, max(2.0, side / 40)):
        for axes in ((1, 1, 0), (0, 1.5, 0), (1.5, 0, 0)):
            yield "blur", partial(scipy.ndimage.gaussian_filter, sigma=np.multiply(axes, width))
    for deviation in (4, 20):
        yield "noise", partial(np.add, deviation * grain)
        yield "noise", partial(np.add, deviation * grain[..., :1])
    yield "noise", lambda x: np.where(np.abs(grain) > 2.3, 255 * (grain > 0), x)
    for kept in (0.7, 0.25, 1.6):
        yield "contrast", partial(_towards, lambda x: x.mean(axis=(0, 1)), kept)
        yield "contrast", partial(_towards, np.mean, kept)
    for kept in (0.5, 0.0, 1.8):
        yield "colour", partial(_towards, _grey, kept)
    for cast in _CASTS:
        yield "colour", partial(np.multiply, 1 + 0.15 * (cast - _grey(np.array(cast))))
    yield "colour", lambda x: x[..., ::-1]
    yield "other", _compressed


def _lifted(lift: float, pixels: np.ndarray) -> np.ndarray:
    """Brighter, with the same hue and saturation."""
    value = pixels.max(axis=2, keepdims=True) + 1
    return (pixels + 1) * np.minimum(255, value + lift) / value


def _towards(anchor: Fault, kept: float, pixels: np.ndarray) -> np.ndarray:
    return kept * pixels + (1 - kept) * anchor(pixels)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels @ np.array([[0.299], [0.587], [0.114]])


def _compressed(pixels: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=35)
    return np.asarray(Image.open(file), np.float32)
