"""Seeded subsets."""

import numpy as np


def sample_rows(n: int, most: int | None, seed: int | np.random.Generator) -> np.ndarray:
    """All of `n` rows, or `most` of them at random, in their original order."""
    if most is None or n <= most:
        return np.arange(n)
    return np.sort(np.random.default_rng(seed).choice(n, most, replace=False))
