"""Which images to label for measuring accuracy, and whether given ones look drawn at random."""

import numpy as np
import scipy

from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.duplicates import effective_size

_EVEN_PART = 0.5  # Of the draws, so that a confident error can still be found.
_STRATA = 10
_SIGNIFICANT = 0.002


def draw_for_accuracy(
    expected: np.ndarray, budget: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of rows in a random order, and how many rows each of them stands for.

    `expected` is each row's estimated probability of being classified correctly. The sample is
    systematic over strata of that probability, and denser where the outcome is uncertain.
    """
    rng, n = np.random.default_rng(seed), len(expected)
    deviation = np.sqrt(expected * (1 - expected)).astype(float) + 1e-9
    inclusion = _EVEN_PART + (1 - _EVEN_PART) * deviation / deviation.mean()
    inclusion *= budget / n
    while (inclusion > 1 + 1e-9).any():
        sure = inclusion >= 1
        inclusion = np.where(sure, 1, inclusion * (budget - sure.sum()) / inclusion[~sure].sum())
    strata = np.searchsorted(np.quantile(expected, np.arange(1, _STRATA) / _STRATA), expected)
    order = np.lexsort((rng.random(n), strata))
    marks = rng.uniform(1e-6, 1 - 1e-6) + np.arange(budget)
    rows = rng.permutation(order[np.searchsorted(inclusion[order].cumsum(), marks)])
    return rows, 1 / inclusion[rows]


def looks_random(
    rows: np.ndarray, weights: np.ndarray, covariates: list[np.ndarray], predicted: np.ndarray
) -> bool:
    """Whether `rows` resemble the whole set, in each covariate and in their predicted classes."""
    size, p_values = effective_size(weights), []
    for covariate in covariates:
        ranks = weighted_ranks(covariate, np.ones(len(covariate)), covariate)
        gap = np.average(ranks[rows], weights=weights) - ranks.mean()
        error = ranks.std() * np.sqrt((1 - len(rows) / len(ranks)) / size)
        p_values.append(2 * scipy.special.ndtr(-abs(gap) / error) if error else 1.0)
    proportions = np.bincount(predicted) / len(predicted)
    seen = np.bincount(predicted[rows], weights, len(proportions)) / weights.sum() * int(size)
    few = scipy.special.bdtr(np.ceil(seen - 1e-9).clip(0, int(size)), int(size), proportions)
    many = scipy.special.bdtrc(np.floor(seen + 1e-9) - 1, int(size), proportions)
    p_values.append(2 * np.count_nonzero(proportions) * min(few.min(), many.min()))
    return min(p_values) * len(p_values) > _SIGNIFICANT
