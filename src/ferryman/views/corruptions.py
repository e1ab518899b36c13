"""The 15 corruptions of CIFAR-10-C, with its constants. Lengths grow in proportion above 32 px.

They come from "Benchmarking Neural Network Robustness to Common Corruptions and Perturbations".
"""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

SEVERITIES = (1, 2, 3, 4, 5)
# The published versions need frost photographs or ImageMagick's blur.
APPROXIMATE = ("motion_blur", "snow", "frost")
_ICE = np.array([0.86, 0.95, 1.0])


def gaussian_noise(image: np.ndarray, rng: Generator, deviation: float) -> np.ndarray:
    return image + rng.normal(0, deviation, image.shape)


def shot_noise(image: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(image * photons) / photons


def impulse_noise(image: np.ndarray, rng: Generator, fraction: float) -> np.ndarray:
    draw = rng.random(image.shape)
    return np.where(draw < fraction, draw < fraction / 2, image)


def _scale_of(image: np.ndarray) -> float:
    """How many of the image's pixels stand for one of a 32 px image's."""
    return max(1.0, min(image.shape[:2]) / 32)


def defocus_blur(image: np.ndarray, _: Generator, radius: float, sigma: float) -> np.ndarray:
    scale = _scale_of(image)
    reach = int(radius * scale)
    offsets = np.arange(-reach, reach + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius * scale
    spread = ndimage.convolve(image, (disc / disc.sum())[..., None], mode="mirror")
    return ndimage.gaussian_filter(
        spread, sigma * scale, mode="mirror", radius=round(scale), axes=(0, 1)
    )


def glass_blur(image: np.ndarray, rng: Generator, sigma: float, passes: float) -> np.ndarray:
    scale = _scale_of(image)
    step = round(scale)
    image = ndimage.gaussian_filter(image, sigma * scale, mode="nearest", axes=(0, 1))
    for _ in range(int(passes)):
        # Going from the bottom right, a pixel only ever copies one that is still unchanged.
        places = np.indices(image.shape[:2])
        inner = places[:, step + 1 :, step + 1 :]
        inner -= rng.integers(0, step + 1, inner.shape)
        image = image[tuple(places)]
    return ndimage.gaussian_filter(image, sigma * scale, mode="nearest", axes=(0, 1))


def motion_blur(image: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return _streaked(image, radius, sigma, rng.uniform(-45, 45))


def _streaked(image: np.ndarray, radius: float, sigma: float, degrees: float) -> np.ndarray:
    """Smear in one direction, with weights that fall off as half a Gaussian."""
    scale = _scale_of(image)
    along = np.arange(round(2 * radius * scale) + 1)
    weights = np.exp(-0.5 * (along / (sigma * scale)) ** 2)
    height, width = image.shape[:2]
    result = np.zeros_like(image)
    for distance, weight in zip(along, weights / weights.sum(), strict=True):
        rows = np.arange(height) + round(distance * np.sin(np.radians(degrees)))
        columns = np.arange(width) + round(distance * np.cos(np.radians(degrees)))
        result += weight * image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return result


def zoom_blur(image: np.ndarray, _: Generator, last_percent: int) -> np.ndarray:
    zooms = [_zoomed(image, 1 + percent / 100) for percent in range(last_percent + 1)]
    return np.mean([image, *zooms], axis=0)


def _zoomed(image: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge about the centre, bilinearly, keeping the size."""
    for _ in range(2):
        middle = (len(image) - 1) / 2
        below, part = np.divmod(middle + (np.arange(len(image)) - middle) / factor, 1)
        low, high = (image.take(below.astype(int) + up, 0, mode="clip") for up in (0, 1))
        image = (low + part[:, None, None] * (high - low)).swapaxes(0, 1)
    return image


def snow(
    image: np.ndarray,
    rng: Generator,
    mean: float,
    deviation: float,
    enlargement: float,
    threshold: float,
    radius: float,
    sigma: float,
    kept: float,
) -> np.ndarray:
    field = rng.normal(mean, deviation, (*image.shape[:2], 1))
    flakes = _zoomed(field, enlargement * _scale_of(image))
    flakes = np.where(flakes < threshold, 0, flakes).clip(0, 1)
    flakes = _streaked(flakes, radius, sigma, rng.uniform(-135, -45))
    whitened = np.maximum(image, 1.5 * (image @ [0.299, 0.587, 0.114])[..., None] + 0.5)
    return kept * image + (1 - kept) * whitened + flakes + flakes[::-1, ::-1]


def frost(image: np.ndarray, rng: Generator, kept: float, added: float) -> np.ndarray:
    """Synthetic frost: a cloudy layer crossed by the ridges of smoothed noise."""
    grain = ndimage.gaussian_filter(rng.normal(size=image.shape[:2]), _scale_of(image))
    ridges = np.exp(-4 * np.abs(grain) / (grain.std() + 1e-9))
    layer = 0.3 + 0.4 * _plasma(image.shape, rng, 1.6) + 0.35 * ridges[..., None]
    return kept * image + added * layer * _ICE


def fog(image: np.ndarray, rng: Generator, strength: float, decay: float) -> np.ndarray:
    brightest = image.max()
    fogged = image + strength * _plasma(image.shape, rng, decay)
    return fogged * brightest / (brightest + strength)


def _plasma(shape: tuple[int, ...], rng: Generator, decay: float) -> np.ndarray:
    """A diamond-square map from 0 to 1 that wraps round, as (H, W, 1)."""
    grid, noise = np.zeros((1, 1)), 1.0
    while len(grid) < max(2, *shape[:2]):
        right, below = np.roll(grid, -1, 1), np.roll(grid, -1, 0)
        jitter = rng.uniform(-noise, noise, (3, *grid.shape))
        centres = (grid + right + below + np.roll(below, -1, 1)) / 4 + jitter[0]
        finer = np.empty((2 * len(grid), 2 * len(grid)))
        finer[::2, ::2], finer[1::2, 1::2] = grid, centres
        finer[::2, 1::2] = (grid + right + centres + np.roll(centres, 1, 0)) / 4 + jitter[1]
        finer[1::2, ::2] = (grid + below + centres + np.roll(centres, 1, 1)) / 4 + jitter[2]
        grid, noise = finer, noise / decay**2
    return ((grid - grid.min()) / np.ptp(grid))[: shape[0], : shape[1], None]


def brightness(image: np.ndarray, _: Generator, rise: float) -> np.ndarray:
    value = image.max(axis=2, keepdims=True)
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)
    return colour * np.minimum(value + rise, 1)


def contrast(image: np.ndarray, _: Generator, factor: float) -> np.ndarray:
    mean = image.mean(axis=(0, 1))
    return mean + factor * (image - mean)


def elastic_transform(
    image: np.ndarray, rng: Generator, gain: float, sigma: float, jitter: float
) -> np.ndarray:
    scale, shape = _scale_of(image), np.array(image.shape[:2])
    corners = shape // 2 + max(10, shape.min() // 3) * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = corners + rng.uniform(-jitter, jitter, (3, 2)) * scale
    backwards = np.linalg.solve(np.column_stack([moved, np.ones(3)]), corners)
    places = np.indices(image.shape[:2])
    image = _resampled(
        image,
        np.einsum("ihw,ij->jhw", places, backwards[:2]) + backwards[2, :, None, None],
        "mirror",
    )
    field = ndimage.gaussian_filter(
        rng.uniform(-1, 1, places.shape), sigma * scale, truncate=3, axes=(1, 2)
    )
    # Smoothing over more pixels weakens the field by the scale, so the gain takes it twice.
    return _resampled(image, places + gain * scale**2 * field, "reflect")


def _resampled(image: np.ndarray, places: np.ndarray, border: str) -> np.ndarray:
    planes = np.moveaxis(image, 2, 0)
    return np.dstack([ndimage.map_coordinates(p, places, order=1, mode=border) for p in planes])


def pixelate(image: np.ndarray, _: Generator, fraction: float) -> np.ndarray:
    picture = _picture(image)
    width, height = (max(1, int(side * fraction / _scale_of(image))) for side in picture.size)
    small = picture.resize((width, height), Image.Resampling.BOX)
    return np.asarray(small.resize(picture.size, Image.Resampling.BOX)) / 255


def jpeg_compression(image: np.ndarray, _: Generator, quality: int) -> np.ndarray:
    file = io.BytesIO()
    _picture(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray((image * 255).round().astype(np.uint8))


# Each function takes float (H, W, 3) in [0, 1], a generator, and one severity's constants.
CORRUPTIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[Any, ...]]] = {
    "gaussian_noise": (gaussian_noise, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (shot_noise, (500, 250, 100, 75, 50)),
    "impulse_noise": (impulse_noise, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "defocus_blur": (defocus_blur, ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))),
    "glass_blur": (glass_blur, ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))),
    "motion_blur": (motion_blur, ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))),
    "zoom_blur": (zoom_blur, (6, 11, 15, 20, 25)),
    "snow": (
        snow,
        (
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ),
    ),
    "frost": (frost, ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))),
    "fog": (fog, ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))),
    "brightness": (brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
    "contrast": (contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "elastic_transform": (
        elastic_transform,
        ((0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)),
    ),
    "pixelate": (pixelate, (0.95, 0.9, 0.85, 0.75, 0.65)),
    "jpeg_compression": (jpeg_compression, (80, 65, 58, 50, 40)),
}


def corrupt(image: np.ndarray, name: str, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Corrupt one uint8 (H, W, 3) image."""
    function, levels = CORRUPTIONS[name]
    changed = function(image / 255, rng, *np.atleast_1d(levels[severity - 1]).tolist())
    # Truncated as in the published files, short of losing a level to rounding error.
    return (changed.clip(0, 1) * 255 + 1e-6).astype(np.uint8)
