"""Which images to label for measuring accuracy, and whether given ones look drawn at random."""

import numpy as np
from scipy.special import bdtr, bdtrc, ndtr

from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.duplicates import effective_size

_EVEN_PART = 0.5  # Of the draws, so that a confident error can still be found.
_STRATA = 10
_SIGNIFICANT = 0.002


def draw_for_accuracy(
    expected: np.ndarray, budget: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows in a random order, and how many rows each stands for.

    `expected` is each row's guessed chance of being classified correctly. The sample is
    systematic over strata of that chance, and denser where the outcome is in doubt.
    """
    rng, n = np.random.default_rng(seed), len(expected)
    doubt = np.sqrt(expected * (1 - expected)).astype(float) + 1e-9
    chances = _EVEN_PART + (1 - _EVEN_PART) * doubt / doubt.mean()
    chances *= budget / n
    while (chances > 1 + 1e-9).any():
        sure = chances >= 1
        chances = np.where(sure, 1, chances * (budget - sure.sum()) / chances[~sure].sum())
    strata = np.searchsorted(np.quantile(expected, np.arange(1, _STRATA) / _STRATA), expected)
    order = np.lexsort((rng.random(n), strata))
    marks = rng.uniform(1e-6, 1 - 1e-6) + np.arange(budget)
    rows = rng.permutation(order[np.searchsorted(chances[order].cumsum(), marks)])
    return rows, 1 / chances[rows]


def looks_random(
    rows: np.ndarray, weights: np.ndarray, traits: list[np.ndarray], predicted: np.ndarray
) -> bool:
    """Whether `rows` resemble the whole set, in each trait and in their predicted classes."""
    size, p_values = effective_size(weights), []
    for trait in traits:
        ranks = weighted_ranks(trait, np.ones(len(trait)), trait)
        gap = np.average(ranks[rows], weights=weights) - ranks.mean()
        error = ranks.std() * np.sqrt((1 - len(rows) / len(ranks)) / size)
        p_values.append(2 * ndtr(-abs(gap) / error) if error else 1.0)
    shares = np.bincount(predicted) / len(predicted)
    seen = np.bincount(predicted[rows], weights, len(shares)) / weights.sum() * int(size)
    few = bdtr(np.ceil(seen - 1e-9).clip(0, int(size)), int(size), shares)
    many = bdtrc(np.floor(seen + 1e-9) - 1, int(size), shares)
    p_values.append(2 * np.count_nonzero(shares) * min(few.min(), many.min()))
    return min(p_values) * len(p_values) > _SIGNIFICANT
