"""The Wasserstein distance W1 between source and target, as a whole and class by class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ferryman.core.samples import sample_rows
from ferryman.stats.transport import Pairs, euclidean_cost, least_cost, least_cost_among, w1
from ferryman.stats.vectors import IN_CACHE, row_blocks
from ferryman.theory.side import Side, shared_classes

_MOST_EXACT_POINTS, _SAMPLED_POINTS = 2_000, 1_000


@dataclass(frozen=True)
class Distance:
    """A Wasserstein distance W1, with Euclidean cost.

    Large sets are sampled, which biases it upward. It then has a noise level: the same figure for
    two halves of the source.
    """

    value: float
    floor: float | None
    source_rows: np.ndarray  # The rows that were used.
    target_rows: np.ndarray
    candidates: Pairs  # Positions in those rows. The optimal plan moves mass only along these.


def _distance(
    source: Side, target: Side, rows: tuple[np.ndarray, np.ndarray], rng: np.random.Generator
) -> Distance:
    first, second = rows
    noise_level = None
    if max(len(first), len(second)) > _MOST_EXACT_POINTS:
        halves = np.array_split(rng.permutation(first), 2)
        samples = (source.points[half[:_SAMPLED_POINTS]] for half in halves)
        noise_level = w1(*samples) if len(first) > 1 else np.nan
        first, second = (each[sample_rows(len(each), _SAMPLED_POINTS, rng)] for each in rows)
    value, candidates = least_cost(euclidean_cost(source.points[first], target.points[second]))
    return Distance(value, noise_level, first, second, candidates)


def marginal_distance(source: Side, target: Side, seed: int) -> Distance:
    """W1 between the two whole sets, with their labels ignored."""
    rows = np.arange(len(source)), np.arange(len(target))
    return _distance(source, target, rows, np.random.default_rng(seed))


def class_distances(source: Side, target: Side, seed: int) -> dict[int, Distance]:
    """W1 between the source and target points of each shared class."""
    return {
        int(c): _distance(
            source, target, (source.rows[c], target.rows[c]), source.generator(c, seed)
        )
        for c in shared_classes(source, target)
    }


def largest_l1(source: Side, target: Side, distances: Iterable[Distance]) -> float:
    """The largest W1 under L1 cost. A plan on the candidate pairs rules out most classes."""

    def points(each: Distance) -> tuple[np.ndarray, np.ndarray]:
        return source.points[each.source_rows], target.points[each.target_rows]

    largest, bounded = -np.inf, [(_l1_at_most(*points(d), d.candidates), d) for d in distances]
    for at_most, each in sorted(bounded, key=lambda pair: -pair[0]):
        if at_most <= largest:
            break
        largest = max(largest, least_cost(cdist(*points(each), "cityblock"))[0])
    return largest


def _l1_at_most(ours: np.ndarray, theirs: np.ndarray, pairs: Pairs) -> float:
    """An upper bound on W1 under L1 cost: the best plan that uses only `pairs`."""
    costs = np.empty(len(pairs.rows))
    for block in row_blocks(len(costs), 2 * ours.shape[1], IN_CACHE):
        costs[block] = np.abs(ours[pairs.rows[block]] - theirs[pairs.columns[block]]).sum(axis=1)
    return least_cost_among(pairs, costs)[0]
