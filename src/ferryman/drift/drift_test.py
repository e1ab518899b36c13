"""A two-sample test of whether the source and a target come from the same distribution."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.stats.dependence import renumbered
from ferryman.stats.transport import euclidean_cost

_MOST_POINTS = 1_000
_PERMUTATIONS = 999


@dataclass(frozen=True)
class Drift:
    """`effect` is 1 − (mean distance within the sides) / (mean distance between them).

    It is near 0 for one distribution, and does not grow with the number of images.
    """

    p_value: float | None = None
    effect: float | None = None


def drift_test(
    source: np.ndarray,
    target: np.ndarray,
    seed: int,
    groups: tuple[np.ndarray, np.ndarray] | None = None,
) -> Drift:
    """A permutation test of the energy distance, on a seeded sample of each side.

    With the `groups` of both sides, whole groups change sides, so new groups alone are no drift.
    """
    rng = np.random.default_rng(seed)
    first, second = (sample_rows(len(side), _MOST_POINTS, rng) for side in (source, target))
    n, m = len(first), len(second)
    if min(n, m) < 2:
        return Drift()
    pooled = np.concatenate([source[first], target[second]])
    distances = euclidean_cost(pooled, pooled)
    units = np.arange(n + m)
    if groups:
        units = renumbered(np.append(groups[0][first], groups[1][second] + groups[0].max() + 1))
    in_first = np.tile(np.arange(units.max() + 1) <= units[:n].max(), (_PERMUTATIONS + 1, 1))
    in_first[1:] = rng.permuted(in_first[1:], axis=1)
    in_first = in_first[:, units]
    sizes = in_first.sum(axis=1), (~in_first).sum(axis=1)
    pairs = [np.maximum(1, size * (size - 1)) for size in sizes]
    among_first = ((in_first @ distances) * in_first).sum(axis=1)
    across = in_first @ distances.sum(axis=1) - among_first
    among_second = distances.sum() - among_first - 2 * across
    between = across / (sizes[0] * sizes[1])
    energy = between - (among_first / pairs[0] + among_second / pairs[1]) / 2
    as_large = int((energy[1:] >= energy[0] - 1e-10 * distances.mean()).sum())
    effect = max(0.0, float(energy[0] / between[0])) if between[0] > 0 else 0.0
    return Drift((as_large + 1) / (_PERMUTATIONS + 1), effect)
