"""Where the classes lie and how far they moved. A class that is absent gets NaN."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from ferryman.stats.vectors import norms
from ferryman.theory.side import Side, shared_classes

_MOST_HULL_RESIDUALS = 3_000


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


def source_geometry(source: Side, negatives: int) -> SourceGeometry:
    priors = source.shares
    tau = float(priors @ priors)
    deviation = 0.0
    for label in source.classes:
        points = source.of(label)
        deviation += priors[label] ** 2 / tau * _widest_deviation(points) * norms(points).mean()
    return SourceGeometry(
        tau=tau,
        tau_k=float(1 - priors @ (1 - priors) ** negatives),
        tau_0=float((priors ** (negatives + 1)).sum()),
        intra_class_deviation=float(deviation),
        max_mean_inner_product=max_inner_product(source.means[source.classes]),
        accuracy=source.accuracy(source.best_mean(source)),
    )


def class_shifts(source: Side, target: Side) -> np.ndarray:
    """The distance from each class's source mean to its target mean."""
    both = (source.counts > 0) & (target.counts > 0)
    return np.where(both, norms(source.means - target.means), np.nan)


def shift_floors(source: Side, target: Side) -> np.ndarray:
    """The root mean square shift that sampling alone would give each class, had it not moved."""
    levels = np.full(source.n_classes, np.nan)
    for label in shared_classes(source, target):
        n, m = source.counts[label], target.counts[label]
        if n + m > 2:
            scatter = sum(
                len(p) * p.var(axis=0).sum() for p in (source.of(label), target.of(label))
            )
            levels[label] = np.sqrt(scatter / (n + m - 2) * (1 / n + 1 / m))
    return levels


def class_hull_residuals(source: Side, target: Side) -> np.ndarray:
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
