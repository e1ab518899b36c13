"""Blurs, and the filters that other corruptions borrow."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage


def scale_of(image: np.ndarray) -> float:
    """How many of the image's pixels stand for one of a 32 px image's."""
    return max(1.0, min(image.shape[:2]) / 32)


def defocus(image: np.ndarray, _: Generator, radius: float, sigma: float) -> np.ndarray:
    scale = scale_of(image)
    reach = int(radius * scale)
    offsets = np.arange(-reach, reach + 1)
    disc = np.hypot(offsets[:, None], offsets) <= radius * scale
    spread = ndimage.convolve(image, (disc / disc.sum())[..., None], mode="mirror")
    return ndimage.gaussian_filter(
        spread, sigma * scale, mode="mirror", radius=round(scale), axes=(0, 1)
    )


def glass(image: np.ndarray, rng: Generator, sigma: float, passes: float) -> np.ndarray:
    scale = scale_of(image)
    step = round(scale)
    image = ndimage.gaussian_filter(image, sigma * scale, mode="nearest", axes=(0, 1))
    for _ in range(int(passes)):
        # Going from the bottom right, a pixel only ever copies one that is still unchanged.
        places = np.indices(image.shape[:2])
        inner = places[:, step + 1 :, step + 1 :]
        inner -= rng.integers(0, step + 1, inner.shape)
        image = image[tuple(places)]
    return ndimage.gaussian_filter(image, sigma * scale, mode="nearest", axes=(0, 1))


def motion(image: np.ndarray, rng: Generator, radius: float, sigma: float) -> np.ndarray:
    return streaked(image, radius, sigma, rng.uniform(-45, 45))


def streaked(image: np.ndarray, radius: float, sigma: float, degrees: float) -> np.ndarray:
    """Smear in one direction, with weights that fall off as half a Gaussian."""
    scale = scale_of(image)
    along = np.arange(round(2 * radius * scale) + 1)
    weights = np.exp(-0.5 * (along / (sigma * scale)) ** 2)
    height, width = image.shape[:2]
    result = np.zeros_like(image)
    for distance, weight in zip(along, weights / weights.sum(), strict=True):
        rows = np.arange(height) + round(distance * np.sin(np.radians(degrees)))
        columns = np.arange(width) + round(distance * np.cos(np.radians(degrees)))
        result += weight * image.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return result


def zoom(image: np.ndarray, _: Generator, last_percent: int) -> np.ndarray:
    zooms = [zoomed(image, 1 + percent / 100) for percent in range(last_percent + 1)]
    return np.mean([image, *zooms], axis=0)


def zoomed(image: np.ndarray, factor: float) -> np.ndarray:
    """Enlarge about the centre, bilinearly, keeping the size."""
    for _ in range(2):
        middle = (len(image) - 1) / 2
        below, part = np.divmod(middle + (np.arange(len(image)) - middle) / factor, 1)
        low, high = (image.take(below.astype(int) + up, 0, mode="clip") for up in (0, 1))
        image = (low + part[:, None, None] * (high - low)).swapaxes(0, 1)
    return image
