"""Snow, frost and fog."""

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from ferryman.views.corruptions.blur import scale_of, streaked, zoomed

_ICE = np.array([0.86, 0.95, 1.0])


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
    flakes = zoomed(field, enlargement * scale_of(image))
    flakes = np.where(flakes < threshold, 0, flakes).clip(0, 1)
    flakes = streaked(flakes, radius, sigma, rng.uniform(-135, -45))
    whitened = np.maximum(image, 1.5 * (image @ [0.299, 0.587, 0.114])[..., None] + 0.5)
    return kept * image + (1 - kept) * whitened + flakes + flakes[::-1, ::-1]


def frost(image: np.ndarray, rng: Generator, kept: float, added: float) -> np.ndarray:
    """Synthetic frost: a cloudy sheet crossed by the ridges of smoothed noise."""
    grain = ndimage.gaussian_filter(rng.normal(size=image.shape[:2]), scale_of(image))
    ridges = np.exp(-4 * np.abs(grain) / (grain.std() + 1e-9))
    sheet = 0.3 + 0.4 * _plasma(image.shape, rng, 1.6) + 0.35 * ridges[..., None]
    return kept * image + added * sheet * _ICE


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
