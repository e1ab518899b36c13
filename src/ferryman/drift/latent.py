"""Classes for a source that has no labels."""

import warnings

import numpy as np
from scipy.optimize import linear_sum_assignment

from ferryman.core.samples import sample_rows
from ferryman.stats.transport import euclidean_cost
from ferryman.stats.vectors import nearest_mean
from ferryman.theory.points import LabelledPoints

_MOST_POINTS = 10_000
_COUNTS_TO_TRY = (2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20)


def clustered(points: np.ndarray, count: int, seed: int, starts: int = 5) -> LabelledPoints:
    """K-means clusters as classes."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    sample = points[sample_rows(len(points), _MOST_POINTS, seed)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = KMeans(min(count, len(sample)), n_init=starts, random_state=seed).fit(sample)
    return LabelledPoints(
        points, nearest_mean(model.cluster_centers_)(points).argmax(axis=1), count
    )


def likely_count(points: np.ndarray, seed: int) -> int:
    """The number of clusters with the best silhouette."""
    from sklearn.metrics import silhouette_score

    sample = points[sample_rows(len(points), 1_500, seed)]

    def merit(count: int) -> float:
        side = clustered(sample, count, seed, starts=2)
        return silhouette_score(sample, side.labels) if 1 < len(side.classes) < len(sample) else -1

    return max((count for count in _COUNTS_TO_TRY if count <= max(2, len(sample) // 3)), key=merit)


def matched_clusters(source: LabelledPoints, points: np.ndarray, seed: int) -> LabelledPoints:
    """The target's own clusters, each numbered as the source class that it is matched to."""
    own = clustered(points, len(source.classes), seed)
    cost = euclidean_cost(own.means[own.classes], source.means[source.classes])
    rows, columns = linear_sum_assignment(cost)
    number = np.zeros(own.n_classes, int)
    number[own.classes[rows]] = source.classes[columns]
    return LabelledPoints(points, number[own.labels], source.n_classes)


def image_shifts(source_means: np.ndarray, target_means: np.ndarray, paired: bool) -> np.ndarray:
    """How far each image moved. Unless the rows are `paired` already, they are matched first."""
    if paired:
        return np.linalg.norm(source_means - target_means, axis=1)
    cost = euclidean_cost(source_means, target_means)
    return cost[linear_sum_assignment(cost)]
