"""A few numbers an image that tell how it was taken: exposure, colour, focus, noise and size."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from PIL import Image, ImageOps

from ferryman.core.samples import sample_rows
from ferryman.data.decoding import RawImage, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SIDES = 16, 224
_MOST_MEASURED = 500
_FLOOR = 4  # Grey levels. Ratios of darker pixels are mostly rounding.


class Trait(IntEnum):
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
class Looks:
    """The `traits` of some `rows` of a set, and their widths and heights."""

    rows: np.ndarray
    traits: np.ndarray
    sizes: np.ndarray

    def without(self, rows: np.ndarray) -> "Looks":
        kept = ~np.isin(self.rows, rows)
        return Looks(self.rows[kept], self.traits[kept], self.sizes[kept])


def working_side(images: ImageSet) -> int:
    """Every set is measured at its reference's usual size, so that a new size is not blur."""
    some = images.take(sample_rows(len(images), 32, 0))
    sides = map_images(some, lambda raw: min(_with_size(raw, _SIDES[1])[1]), None, {})
    return int(np.clip(np.median([*sides] or _SIDES), *_SIDES))


def square_of(raw: RawImage, side: int) -> tuple[np.ndarray, tuple[float, float]]:
    """The image's centre, and its whole width and height."""
    image, size = _with_size(raw, 2 * side)
    return np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)), size


def looks_of(images: ImageSet, side: int) -> Looks:
    def measure(raw: RawImage) -> list[float]:
        pixels, size = square_of(raw, side)
        return [*traits_of(pixels), *size]

    rows, failures = sample_rows(len(images), _MOST_MEASURED, 0), dict[int, str]()
    measured = [*map_images(images.take(rows), measure, "Measuring", failures)]
    table = np.array(measured, np.float32).reshape(-1, len(Trait) + 2)
    return Looks(np.delete(rows, [*failures]), table[:, :-2], table[:, -2:])


def traits_of(pixels: np.ndarray) -> np.ndarray:
    """For (H, W, 3) values from 0 to 255."""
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


def grey_levels(traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image's mean and deviation, from 0 to 255."""
    return np.exp(traits[:, Trait.BRIGHTNESS]) - _FLOOR, np.exp(traits[:, Trait.CONTRAST]) - 0.5


def _with_size(raw: RawImage, at_least: int) -> tuple[Image.Image, tuple[float, float]]:
    decoded = decode_bands(raw, at_least)
    return decoded.groups[0], decoded.size


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.vdot(values, values) / values.size))
