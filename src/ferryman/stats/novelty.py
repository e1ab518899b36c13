"""Out-of-distribution scores: how unlike a reference set each point is."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, get_lapack_funcs

from ferryman.stats.vectors import class_means, normalised, row_blocks, squared_distances

_KNOWN_SHARE = 0.975
_KERNEL_SHARPNESS, _PENALTY = 2.0, 3.0
_NEIGHBOURS = 5


@dataclass(frozen=True)
class NoveltyDetector:
    """An image is novel if its direction lies further than `radius` from every class's centre."""

    class_centres: np.ndarray
    radius: float

    @classmethod
    def around(cls, embeddings: np.ndarray, labels: np.ndarray) -> "NoveltyDetector":
        points, counts = normalised(embeddings), np.bincount(labels)
        centres = class_means(points, labels, len(counts))
        size = counts[labels]
        # The distance that each point would have had if it had been left out of its centre.
        own = np.linalg.norm(points - centres[labels], axis=1) * size / np.maximum(1, size - 1)
        own, centres = own[size > 1], centres[counts > 0]
        if len(own) < 4:
            return cls(centres, float(np.sqrt(squared_distances(centres, centres).max())))
        # Tukey's fence holds even if the unlabelled images include many novel ones.
        lower, upper, most = np.quantile(own, [0.25, 0.75, _KNOWN_SHARE], method="higher")
        return cls(centres, float(min(most, upper + 3 * (upper - lower))) + 1e-5)

    def is_novel(self, embeddings: np.ndarray) -> np.ndarray:
        blocks = row_blocks(len(embeddings), max(self.class_centres.shape))
        nearest = (
            squared_distances(normalised(embeddings[block]), self.class_centres).min(axis=1)
            for block in blocks
        )
        return np.concatenate(list(nearest)) > self.radius**2


def two_sample_scores(cosines: np.ndarray, source_weights: np.ndarray) -> np.ndarray:
    """Leave-one-out kernel ridge regression, onto −1 for the source and 1 for the target.

    `cosines` are between all points, the source's first.
    """
    total, n = len(cosines), len(source_weights)
    weights = np.append(source_weights / source_weights.sum(), np.full(total - n, 1 / (total - n)))
    sides = np.where(np.arange(total) < n, -1, 1).astype(np.float32)
    kernel = np.exp(_KERNEL_SHARPNESS * (cosines - 1))
    kernel[np.diag_indices(total)] += _PENALTY / (weights * total / 2).clip(1e-3)
    root, _ = get_lapack_funcs("trtri", (kernel,))(cholesky(kernel, lower=True), lower=True)
    return sides - root.T @ (root @ sides) / np.square(root).sum(axis=0)


def remoteness(cosines: np.ndarray, n_source: int) -> np.ndarray:
    """Minus each point's mean cosine with the nearest few other points of the source."""
    to_source = cosines[:, :n_source].copy()
    np.fill_diagonal(to_source, -1)
    count = min(_NEIGHBOURS, n_source - 1)
    return -np.partition(to_source, -count, axis=1)[:, -count:].mean(axis=1)


def standardised(scores: np.ndarray, source_weights: np.ndarray) -> np.ndarray:
    """In deviations from the mean of the source, whose scores come first."""
    n = len(source_weights)
    scores = scores - np.average(scores[:n], weights=source_weights)
    return scores / (np.sqrt(np.average(np.square(scores[:n]), weights=source_weights)) + 1e-9)
