"""Out-of-distribution scores: how unlike a labelled source each point is.

`NoveltyDetector` flags one image at a time, and is stored with a model. `set_scores` scores a
whole set at once, which also reveals a group of points that would each pass on their own.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.dependence import means_without_own_group
from ferryman.stats.vectors import class_means, normalised, row_blocks, squared_distances
from ferryman.stats.whitening import whitening_projection

_KNOWN_FRACTION = 0.975
_KERNEL_SHARPNESS, _PENALTY = 2.0, 3.0
_NEIGHBOURS = 5
_DIMENSIONS = 96
_WEIGHT_OF_DISTANCE = 0.35
_OUTLYING, _WEIGHT_OF_OUTLYING = 2.0, 4.0  # In standard deviations of the source.


def distance_to_nearest_mean(points: np.ndarray, means: np.ndarray) -> np.ndarray:
    blocks = row_blocks(len(points), max(means.shape))
    squares = (squared_distances(points[block], means).min(axis=1) for block in blocks)
    return np.sqrt(np.concatenate(list(squares)))


@dataclass(frozen=True)
class NoveltyDetector:
    """An image is novel if its direction lies further than `radius` from every class's centre."""

    class_centres: np.ndarray
    radius: float

    @classmethod
    def around(
        cls, embeddings: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
    ) -> "NoveltyDetector":
        """With `groups`, the radius is set for images of new groups."""
        points, counts = normalised(embeddings), np.bincount(labels)
        centres = class_means(points, labels, len(counts))
        size = counts[labels]
        # The distance that each point would have had if it had been left out of its centre.
        own = np.linalg.norm(points - centres[labels], axis=1) * size / np.maximum(1, size - 1)
        if groups is not None:
            apart = np.linalg.norm(points - means_without_own_group(points, labels, groups), axis=1)
            own = np.where(np.isnan(apart), own, apart)
        own, centres = own[size > 1], centres[counts > 0]
        if len(own) < 4:
            return cls(centres, float(np.sqrt(squared_distances(centres, centres).max())))
        # Tukey's fence holds even if the unlabelled images include many novel ones.
        lower, upper, most = np.quantile(own, [0.25, 0.75, _KNOWN_FRACTION], method="higher")
        return cls(centres, float(min(most, upper + 3 * (upper - lower))) + 1e-5)

    def is_novel(self, embeddings: np.ndarray) -> np.ndarray:
        """Values beyond the centres' width were appended by refining, and do not count."""
        embeddings = embeddings[:, : self.class_centres.shape[1]]
        blocks = (normalised(embeddings[block]) for block in row_blocks(*embeddings.shape))
        distances = [distance_to_nearest_mean(block, self.class_centres) for block in blocks]
        return np.concatenate(distances) > self.radius


@dataclass(frozen=True)
class SetScores:
    """A target's scores, in standard deviations of the source's. Higher is more novel.

    The last three are terms of `total`. `ranks` place `total` among the
    source's, so they are uniform for a target from the same distribution.
    """

    total: np.ndarray
    ranks: np.ndarray
    two_sample: np.ndarray
    neighbour_distance: np.ndarray
    logit_gap: np.ndarray


def set_scores(
    points: np.ndarray, logits: np.ndarray, distances: np.ndarray, source_weights: np.ndarray
) -> SetScores:
    """Score each target point by whether it can be told from the source and fits no class.

    The arrays have a row for each source point and then for each target point. `distances` are
    those to the nearest class mean. Like `logits`, they must be held out for the source's points,
    because every term has to treat both sets alike.
    """
    n = len(source_weights)
    points = whitening_projection(points, _DIMENSIONS)(points).astype(np.float32)
    cosines = points @ points.T
    two_sample, remote, logit_gap = (
        _standardised(each, source_weights)
        for each in (
            two_sample_scores(cosines, source_weights),
            _neighbour_distance(cosines, n),
            logits.mean(axis=1) - logits.max(axis=1),
        )
    )
    total = two_sample + _WEIGHT_OF_DISTANCE * (remote + logit_gap)
    total += outlier_scores(distances, source_weights)
    ranks = weighted_ranks(total[:n], source_weights, total[n:])
    return SetScores(total[n:], ranks, two_sample[n:], remote[n:], logit_gap[n:])


def outlier_scores(distances: np.ndarray, source_weights: np.ndarray) -> np.ndarray:
    """The term of `set_scores` for a lone point far from every class. It is 0 for most points.

    It makes an image that `NoveltyDetector` flags score high even if no other is like it.
    """
    return _WEIGHT_OF_OUTLYING * (_standardised(distances, source_weights) - _OUTLYING).clip(0)


def two_sample_scores(cosines: np.ndarray, source_weights: np.ndarray) -> np.ndarray:
    """Leave-one-out kernel ridge regression, onto −1 for the source and 1 for the target.

    `cosines` are between all points, with the source's first.
    """
    total, n = len(cosines), len(source_weights)
    weights = np.append(source_weights / source_weights.sum(), np.full(total - n, 1 / (total - n)))
    sides = np.where(np.arange(total) < n, -1, 1).astype(np.float32)
    kernel = np.exp(_KERNEL_SHARPNESS * (cosines - 1))
    kernel[np.diag_indices(total)] += _PENALTY / (weights * total / 2).clip(1e-3)
    # LAPACK's order saves two copies.
    root = scipy.linalg.cholesky(kernel.T, lower=True, overwrite_a=True)
    root, _ = scipy.linalg.get_lapack_funcs("trtri", (root,))(root, lower=True, overwrite_c=True)
    return sides - root.T @ (root @ sides) / np.square(root).sum(axis=0)


def _neighbour_distance(cosines: np.ndarray, n_source: int) -> np.ndarray:
    """Minus each point's mean cosine with the nearest few other points of the source."""
    to_source = cosines[:, :n_source].copy()
    np.fill_diagonal(to_source, -1)
    count = min(_NEIGHBOURS, n_source - 1)
    to_source.partition(-count, axis=1)
    return -to_source[:, -count:].mean(axis=1)


def _standardised(scores: np.ndarray, source_weights: np.ndarray) -> np.ndarray:
    """In standard deviations from the mean of the source, whose scores come first."""
    n = len(source_weights)
    scores = scores - np.average(scores[:n], weights=source_weights)
    return scores / (np.sqrt(np.average(np.square(scores[:n]), weights=source_weights)) + 1e-9)
