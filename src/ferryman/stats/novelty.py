"""Flag the images that lie far from every class of a model."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.vectors import class_means, normalised, row_blocks, squared_distances

_KNOWN_SHARE = 0.975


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
