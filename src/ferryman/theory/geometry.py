"""Where the classes lie, and how far they moved: class means, hulls and Wasserstein distances.

In an array with one value per class, a class that is absent gets NaN.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from ferryman.core.samples import sample_rows
from ferryman.stats.transport import Pairs, euclidean_cost, least_cost, least_cost_among, w1
from ferryman.stats.vectors import IN_CACHE, norms, row_blocks
from ferryman.theory.points import LabelledPoints, shared_classes

_MOST_HULL_RESIDUALS = 3_000
_MOST_EXACT_POINTS, _SAMPLED_POINTS = 2_000, 1_000


def hull_residuals(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The distance from each point to the convex hull of `corners`."""
    goal = np.append(np.zeros(corners.shape[1]), 1.0)
    residuals = np.zeros(len(points))
    for row, point in enumerate(points):
        offsets = (corners - point).T
        # A last equation asks for weights that sum to 1. It is met only in part, but that merely
        # scales the best weights, so normalising them gives the exact answer.
        system = np.vstack([offsets / (np.abs(offsets).max() or 1), np.ones(len(corners))])
        weights, _ = nnls(system, goal, maxiter=50 * len(corners) + 100)
        residuals[row] = np.linalg.norm(offsets @ weights) / weights.sum()
    return residuals


@dataclass(frozen=True)
class SourceGeometry:
    """The constants of the shift paper's bounds, which depend only on the source.

    `tau`, `tau_k` and `tau_0` are the probabilities that one negative, any of k negatives, or all
    k are of the anchor's class. `accuracy` is that of the dot-product mean classifier.
    """

    tau: float
    tau_k: float
    tau_0: float
    intra_class_deviation: float
    max_mean_inner_product: float
    accuracy: float


def source_geometry(source: LabelledPoints, negatives: int) -> SourceGeometry:
    priors = source.priors
    tau = float(priors @ priors)
    deviation = 0.0
    for label in source.classes:
        points = source.of_class(label)
        deviation += priors[label] ** 2 / tau * _widest_deviation(points) * norms(points).mean()
    return SourceGeometry(
        tau=tau,
        tau_k=float(1 - priors @ (1 - priors) ** negatives),
        tau_0=float((priors ** (negatives + 1)).sum()),
        intra_class_deviation=float(deviation),
        max_mean_inner_product=max_inner_product(source.means[source.classes]),
        accuracy=source.accuracy(source.largest_dot_product(source)),
    )


def class_shifts(source: LabelledPoints, target: LabelledPoints) -> np.ndarray:
    """The distance from each class's source mean to its target mean."""
    both = (source.counts > 0) & (target.counts > 0)
    return np.where(both, norms(source.means - target.means), np.nan)


def shift_noise_levels(source: LabelledPoints, target: LabelledPoints) -> np.ndarray:
    """The root mean square shift that sampling alone would give each class, had it not moved."""
    levels = np.full(source.n_classes, np.nan)
    for label in shared_classes(source, target):
        n, m = source.counts[label], target.counts[label]
        if n + m > 2:
            scatter = sum(
                len(p) * p.var(axis=0).sum()
                for p in (source.of_class(label), target.of_class(label))
            )
            levels[label] = np.sqrt(scatter / (n + m - 2) * (1 / n + 1 / m))
    return levels


def class_hull_residuals(source: LabelledPoints, target: LabelledPoints) -> np.ndarray:
    """The distance from each target mean to the convex hull of the source means.

    With thousands of classes, it is computed only for the novel ones and the 100 that moved most.
    """
    residuals, classes = np.full(source.n_classes, np.nan), target.classes
    if len(classes) > _MOST_HULL_RESIDUALS:
        shifts = np.nan_to_num(class_shifts(source, target)[classes], nan=np.inf)
        classes = classes[np.isinf(shifts) | (shifts >= np.sort(shifts)[-100])]
    residuals[classes] = hull_residuals(target.means[classes], source.means[source.classes])
    return residuals


def max_inner_product(means: np.ndarray) -> float:
    """The largest dot product between the means of two different classes."""
    products = means @ means.T
    np.fill_diagonal(products, -np.inf)
    return float(products.max()) if len(means) > 1 else np.nan


def _widest_deviation(points: np.ndarray) -> float:
    """The standard deviation along the first principal axis."""
    centred = points - points.mean(axis=0)
    narrow = centred if len(centred) >= centred.shape[1] else centred.T
    return float(np.sqrt(max(0.0, np.linalg.eigvalsh(narrow.T @ narrow)[-1]) / len(points)))


@dataclass(frozen=True)
class Distance:
    """A Wasserstein distance W1, with Euclidean cost.

    Large sets are sampled, which biases it upward. It then has a noise level: the same figure for
    two halves of the source.
    """

    value: float
    noise_level: float | None
    source_rows: np.ndarray  # The rows that were used.
    target_rows: np.ndarray
    candidates: Pairs  # Positions in those rows. The optimal plan moves mass only along these.


def _distance(
    source: LabelledPoints,
    target: LabelledPoints,
    rows: tuple[np.ndarray, np.ndarray],
    rng: np.random.Generator,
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


def marginal_distance(source: LabelledPoints, target: LabelledPoints, seed: int) -> Distance:
    """W1 between the two whole sets, with their labels ignored."""
    rows = np.arange(len(source)), np.arange(len(target))
    return _distance(source, target, rows, np.random.default_rng(seed))


def class_distances(
    source: LabelledPoints, target: LabelledPoints, seed: int
) -> dict[int, Distance]:
    """W1 between the source and target points of each shared class."""
    return {
        int(c): _distance(
            source, target, (source.rows[c], target.rows[c]), source.generator(c, seed)
        )
        for c in shared_classes(source, target)
    }


def largest_l1(
    source: LabelledPoints, target: LabelledPoints, distances: Iterable[Distance]
) -> float:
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
