"""W1 between the two sides, as a whole and class by class."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from ferryman.core.samples import sample_rows
from ferryman.stats.transport import Pairs, euclidean_cost, least_cost, least_cost_among, w1
from ferryman.stats.vectors import IN_CACHE, row_blocks
from ferryman.theory.side import Side, shared_classes

EXACT_UP_TO = 2_000
_SAMPLE = 1_000


@dataclass(frozen=True)
class Distance:
    """A sampled W1 is biased upward. `floor` is then the same figure for two source halves."""

    value: float
    floor: float | None
    first: np.ndarray  # The rows that were used.
    second: np.ndarray
    likely: Pairs  # Of positions in those, among which the optimal plan lies.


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
    value, likely = least_cost(euclidean_cost(source.points[first], target.points[second]))
    return Distance(value, floor, first, second, likely)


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
    """The largest W1 under L1 cost. A plan on the likely pairs rules out most classes."""

    def points(each: Distance) -> tuple[np.ndarray, np.ndarray]:
        return source.points[each.first], target.points[each.second]

    largest, bounded = -np.inf, [(_l1_at_most(*points(d), d.likely), d) for d in distances]
    for at_most, each in sorted(bounded, key=lambda pair: -pair[0]):
        if at_most <= largest:
            break
        largest = max(largest, least_cost(cdist(*points(each), "cityblock"))[0])
    return largest


def _l1_at_most(ours: np.ndarray, theirs: np.ndarray, pairs: Pairs) -> float:
    costs = np.empty(len(pairs.rows))
    for block in row_blocks(len(costs), 2 * ours.shape[1], IN_CACHE):
        costs[block] = np.abs(ours[pairs.rows[block]] - theirs[pairs.columns[block]]).sum(axis=1)
    return least_cost_among(pairs, costs)[0]
