"""A threshold on scores that new images exceed at no more than a chosen rate.

It follows "Conformal Risk Control". The exchangeable units are groups, and a group's loss is the
fraction of its images above the threshold. With one image per group, it is the usual quantile.
"""

import math

import numpy as np

from ferryman.stats.dependence import renumbered

_ROUNDING = 1e-9


def groups_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1 - _ROUNDING)


def lowest_rate(n_groups: int) -> float:
    return 1 / (n_groups + 1)


def conformal_threshold(scores: np.ndarray, groups: np.ndarray, rate: float) -> float:
    """It is infinite if there are too few groups for the rate."""
    groups, order = renumbered(groups), np.argsort(-scores, kind="stable")
    sizes = np.bincount(groups)
    if (allowed := rate * (len(sizes) + 1) - 1 + _ROUNDING) < 0:
        return math.inf
    above = int(((1 / sizes[groups[order]]).cumsum() <= allowed).sum())
    return float(scores[order[min(above, len(order) - 1)]])
