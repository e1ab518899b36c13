"""A few numbers per image that show how it was taken, and how camera faults would change them."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

import numpy as np
import scipy
from PIL import Image, ImageOps

from ferryman.core.samples import sample_rows
from ferryman.data.decoding import RawImage, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images

Fault = Callable[[np.ndarray], np.ndarray]
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_CASTS = (1, 0, -1), (-1, 0, 1), (1, -1, 1), (-1, 1, -1), (1, -1, -1), (-1, -1, 1)
_MOST_SIMULATED = 24
_SIDES = 16, 224
_MOST_MEASURED = 500
_FLOOR = 4  # Grey levels. Ratios of darker pixels are mostly rounding.


class Statistic(IntEnum):
    """Monitors store these columns. Most are logarithms, so a fault adds the same to each image."""

    BRIGHTNESS = 0
    SHADOWS = 1
    HIGHLIGHTS = 2
    CONTRAST = 3
    RED = 4
    BLUE = 5
    SATURATION = 6
    DETAIL_ACROSS = 7
    DETAIL_DOWN = 8
    EDGES = 9
    NOISE = 10
    COLOUR_NOISE = 11


@dataclass(frozen=True)
class ImageStatistics:
    """The `values` of each `Statistic` for some `rows` of a set, and their widths and heights."""

    rows: np.ndarray
    values: np.ndarray
    sizes: np.ndarray

    def without(self, rows: np.ndarray) -> "ImageStatistics":
        kept = ~np.isin(self.rows, rows)
        return ImageStatistics(self.rows[kept], self.values[kept], self.sizes[kept])


def usual_side(images: ImageSet, most: int) -> float:
    """The median length of these images' shorter side, which is exact up to `most`."""
    some = images.take(sample_rows(len(images), 32, 0))
    sides = map_images(some, lambda raw: min(_with_size(raw, most)[1]), None, {})
    return float(np.median([*sides] or _SIDES))


def working_side(images: ImageSet) -> int:
    """The usual size of these images. Targets are measured at it, so a new size is not blur."""
    return int(np.clip(usual_side(images, _SIDES[1]), *_SIDES))


def square_of(raw: RawImage, side: int) -> tuple[np.ndarray, tuple[float, float]]:
    """The image's centre, and its whole width and height."""
    image, size = _with_size(raw, 2 * side)
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)), size


def measure_images(images: ImageSet, side: int) -> ImageStatistics:
    def measure(raw: RawImage) -> list[float]:
        pixels, size = square_of(raw, side)
        return [*pixel_statistics(pixels), *size]

    rows, failures = sample_rows(len(images), _MOST_MEASURED, 0), dict[int, str]()
    measured = [*map_images(images.take(rows), measure, "Measuring", failures)]
    table = np.array(measured, np.float32).reshape(-1, len(Statistic) + 2)
    return ImageStatistics(np.delete(rows, [*failures]), table[:, :-2], table[:, -2:])


def pixel_statistics(pixels: np.ndarray) -> np.ndarray:
    """Each `Statistic` of an image of shape (H, W, 3) with values from 0 to 255."""
    rgb = pixels.astype(np.float32)
    luma = rgb @ _LUMA
    red, blue = rgb[..., 0] - luma, rgb[..., 2] - luma
    level, spread = luma.mean() + _FLOOR, luma.std() + 0.5
    step = max(1, len(luma) // 32)
    coarse = np.sort(luma[::step, ::step], axis=None)
    across, down = np.diff(luma, 2, axis=1), np.diff(luma, 2, axis=0)
    edges = _rms(luma[3:] - luma[:-3]) + _rms(luma[:, 3:] - luma[:, :-3])
    # Differences along both axes cancel straight edges, and leave mostly noise.
    grain, speckle = np.diff(across, 2, axis=0), np.diff(np.diff(red - blue, 2, axis=1), 2, axis=0)
    return np.array(
        [
            np.log(level),
            np.log(coarse[len(coarse) // 20] + 4 * _FLOOR),
            np.log(coarse[-1 - len(coarse) // 20] + _FLOOR),
            np.log(spread),
            red.mean() / level,
            blue.mean() / level,
            np.log((_rms(red) + _rms(blue)) / level + 0.02),
            np.log((_rms(across) + 0.5) / spread),
            np.log((_rms(down) + 0.5) / spread),
            np.log((edges + 0.5) / spread),
            np.log(np.abs(grain).mean() + 1),
            np.log(np.abs(speckle).mean() + 2),
        ]
    )


def grey_levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's mean and standard deviation, from 0 to 255."""
    return np.exp(values[:, Statistic.BRIGHTNESS]) - _FLOOR, np.exp(
        values[:, Statistic.CONTRAST]
    ) - 0.5


def _with_size(raw: RawImage, at_least: int) -> tuple[Image.Image, tuple[float, float]]:
    decoded = decode_bands(raw, at_least)
    return decoded.groups[0], decoded.size


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(values, values) / values.size))


def fault_effects(images: ImageSet, side: int) -> tuple[list[str], np.ndarray]:
    """The cause of each simulated fault, and the mean change of the statistics that it causes."""
    causes, faults = zip(*_faults(side), strict=True)

    def effects(pixels: np.ndarray) -> np.ndarray:
        changed = (fault(pixels.astype(np.float32)).round().clip(0, 255) for fault in faults)
        return np.array([pixel_statistics(each) for each in changed]) - pixel_statistics(pixels)

    some = images.take(sample_rows(len(images), _MOST_SIMULATED, 0))
    found = map_images(some, lambda raw: effects(square_of(raw, side)[0]), None, {})
    return list(causes), np.mean([*found], axis=0)


def _faults(side: int) -> Iterator[tuple[str, Fault]]:
    """Mild and strong forms of each fault, since one is not just a multiple of the other."""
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
    """The image made brighter, with the same hue and saturation."""
    value = pixels.max(axis=2, keepdims=True) + 1
    return (pixels + 1) * np.minimum(255, value + lift) / value


def _towards(centre: Fault, kept: float, pixels: np.ndarray) -> np.ndarray:
    return kept * pixels + (1 - kept) * centre(pixels)


def _grey(pixels: np.ndarray) -> np.ndarray:
    return pixels @ np.array([[0.299], [0.587], [0.114]])


def _compressed(pixels: np.ndarray) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "JPEG", quality=35)
    return np.asarray(Image.open(file), np.float32)
