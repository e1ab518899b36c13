"""W1 between the two sides, as a whole and class by class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ferryman.core.sampling import sample_rows
from ferryman.shift.side import Side, shared_classes
from ferryman.stats.transport import euclidean_cost, optimal_plan, w1

EXACT_UP_TO = 2_000
_SAMPLE = 1_000


@dataclass(frozen=True)
class Distance:
    """A sampled W1 is biased upward. `floor` is then the same figure for two source halves."""

    value: float
    floor: float | None
    first: np.ndarray  # The rows that were used.
    second: np.ndarray
    l1_at_most: float


def distance(
    source: Side, target: Side, rows: tuple[np.ndarray, np.ndarray], rng: np.random.Generator
) -> Distance:
    first, second = rows
    floor = None
    if max(len(first), len(second)) > EXACT_UP_TO:
        halves = np.array_split(rng.permutation(first), 2)
        floor = (
            w1(*(source.points[half[:_SAMPLE]] for half in halves)) if len(first) > 1 else np.nan
        )
        first, second = (each[sample_rows(len(each), _SAMPLE, rng)] for each in rows)
    ours, theirs = source.points[first].astype(float), target.points[second].astype(float)
    cost = euclidean_cost(ours, theirs)
    plan = optimal_plan(cost)
    senders, receivers = np.nonzero(plan)
    l1_cost = plan[senders, receivers] @ np.abs(ours[senders] - theirs[receivers]).sum(axis=1)
    return Distance(float((plan * cost).sum()), floor, first, second, float(l1_cost))


def marginal_distance(source: Side, target: Side, seed: int) -> Distance:
    rows = np.arange(len(source)), np.arange(len(target))
    return distance(source, target, rows, np.random.default_rng(seed))


def class_distances(source: Side, target: Side, seed: int) -> dict[int, Distance]:
    return {
        int(c): distance(
            source, target, (source.rows[c], target.rows[c]), source.generator(c, seed)
        )
        for c in shared_classes(source, target)
    }


def largest_l1(source: Side, target: Side, distances: Iterable[Distance]) -> float:
    """The largest W1 under L1 cost. The Euclidean plans rule out most classes beforehand."""
    largest = -np.inf
    for each in sorted(distances, key=lambda each: -each.l1_at_most):
        if each.l1_at_most <= largest:
            break
        cost = cdist(source.points[each.first], target.points[each.second], "cityblock")
        largest = max(largest, float((optimal_plan(cost) * cost).sum()))
    return largest
