"""Changes of tone, geometry and encoding."""

import io

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from ferryman.views.corruptions.blur import scale_of


def brightness(image: np.ndarray, _: Generator, rise: float) -> np.ndarray:
    value = image.max(axis=2, keepdims=True)
    colour = np.divide(image, value, out=np.ones_like(image), where=value > 0)
    return colour * np.minimum(value + rise, 1)


def contrast(image: np.ndarray, _: Generator, factor: float) -> np.ndarray:
    mean = image.mean(axis=(0, 1))
    return mean + factor * (image - mean)


def elastic(
    image: np.ndarray, rng: Generator, gain: float, sigma: float, jitter: float
) -> np.ndarray:
    scale, shape = scale_of(image), np.array(image.shape[:2])
    anchors = shape // 2 + max(10, shape.min() // 3) * np.array([[1, 1], [-1, 1], [-1, -1]])
    moved = anchors + rng.uniform(-jitter, jitter, (3, 2)) * scale
    backwards = np.linalg.solve(np.column_stack([moved, np.ones(3)]), anchors)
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


def pixelate(image: np.ndarray, _: Generator, share: float) -> np.ndarray:
    picture = _picture(image)
    width, height = (max(1, int(side * share / scale_of(image))) for side in picture.size)
    small = picture.resize((width, height), Image.Resampling.BOX)
    return np.asarray(small.resize(picture.size, Image.Resampling.BOX)) / 255


def jpeg(image: np.ndarray, _: Generator, quality: int) -> np.ndarray:
    file = io.BytesIO()
    _picture(image).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


def _picture(image: np.ndarray) -> Image.Image:
    return Image.fromarray((image * 255).round().astype(np.uint8))
