"""Sensor noise."""

import numpy as np
from numpy.random import Generator


def gaussian(image: np.ndarray, rng: Generator, deviation: float) -> np.ndarray:
    return image + rng.normal(0, deviation, image.shape)


def shot(image: np.ndarray, rng: Generator, photons: float) -> np.ndarray:
    return rng.poisson(image * photons) / photons


def impulse(image: np.ndarray, rng: Generator, share: float) -> np.ndarray:
    draw = rng.random(image.shape)
    return np.where(draw < share, draw < share / 2, image)
