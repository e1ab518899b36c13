"""How unusual each patch of an image is, judged by good images and perhaps a few defects.

Patches are unit vectors, in arrays of shape (images, cells, width).
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.stats.vectors import normalised, norms
from ferryman.stats.whitening import inverse_sqrt

WORST = 3  # An image's score is the mean of so many patches.
_SHRINKAGE = 0.01
_OWN_SCALE, _IMAGES_TO_HALVE_IT = 0.8, 4
_PER_DEFECT, _PER_GOOD = 12, 8  # Patches.
_DEFECTS_IN_FULL, _MOST_MEASURED = 20, 64  # Images. More defects share the weight of that many.
_COVERED = 0.2  # Of the cell that a mask covers most.
_PENALTY = 2.0


@dataclass(frozen=True, eq=False)
class PatchDetector:
    """A Gaussian with a mean and a scale for each cell, and one covariance for all of them.

    A patch's score is its Mahalanobis distance, which is about 1 in a good image. It is raised, and
    never lowered, where it leans in the `direction` of known defects by more than the `margin` that
    a usual good image reaches. The methods that score also work on torch tensors, for export.
    """

    means: Any
    axes: Any
    scales: Any
    direction: Any = None
    margin: Any = None

    @classmethod
    def around(cls, good: Sequence[np.ndarray]) -> Self:
        n, (cells, width) = len(good), good[0].shape
        means, moments = np.zeros((cells, width)), np.zeros((width, width))
        for patches in good:
            means += patches / n
            moments += patches.T @ patches / (n * cells)
        centre = means.mean(axis=0)
        moves = means - centre
        total, between = moments - np.outer(centre, centre), moves.T @ moves / cells
        # James-Stein: the cells of unaligned images differ only by chance, and then share a mean.
        noise = np.trace(total - between) / (n - 1) if n > 1 else np.inf
        trust = max(0.0, 1 - noise / max(np.trace(between), 1e-12)) * n / (n + 1)
        axes = inverse_sqrt(total - trust * (2 - trust) * between, _SHRINKAGE, symmetric=False)
        plain = cls(*_float32(centre + trust * moves, axes, np.ones((cells, 1))))
        usual = np.mean([norms(plain.residuals(each)) for each in _some(good)], axis=0).clip(1e-6)
        own = _OWN_SCALE * n / (n + _IMAGES_TO_HALVE_IT)
        return replace(plain, scales=(usual**own * usual.mean() ** (1 - own))[:, None])

    def with_defects(
        self, good: Sequence[np.ndarray], defects: Iterable[tuple[np.ndarray, np.ndarray | None]]
    ) -> Self:
        """Each defect comes with the fraction of every cell that its mask covers, or None.

        Ridge regression learns to tell their worst patches from the worst patches of good images.
        """
        if not (bad := [self._worst(patches, _PER_DEFECT, mask) for patches, mask in defects]):
            return self
        # Every third good image is kept aside, to measure the margin on.
        taught, aside = [p for row, p in enumerate(good) if row % 3 < 2], [*good[2::3]] or good
        negative = np.concatenate([self._worst(each, _PER_GOOD) for each in _some(taught)])
        weight = _PER_DEFECT * min(1, _DEFECTS_IN_FULL / len(bad))
        moments = negative.T @ negative + _PENALTY * np.eye(negative.shape[1])
        moments += weight * sum(each.T @ each / len(each) for each in bad)
        direction = np.linalg.solve(moments, weight * sum(each.mean(axis=0) for each in bad))
        reached = [(normalised(self.residuals(each)) @ direction).max() for each in _some(aside)]
        direction, margin = _float32(direction, np.array([np.median(reached)]))
        return replace(self, direction=direction, margin=margin)

    def residuals(self, patches: Any) -> Any:
        return (patches - self.means) @ self.axes / self.scales

    def scores(self, residuals: Any) -> Any:
        """One for each patch."""
        distances = (residuals * residuals).sum(-1) ** 0.5
        if self.direction is None:
            return distances
        return distances + (residuals @ self.direction - self.margin * distances).clip(0)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if each is not None}

    def _worst(self, patches: np.ndarray, count: int, mask: np.ndarray | None = None) -> np.ndarray:
        distances = norms(residuals := self.residuals(patches)).clip(1e-6)
        rows = np.argsort(-distances, kind="stable")
        if mask is not None:
            rows = rows[mask[rows] >= _COVERED * mask.max()]
        return (residuals / distances[:, None])[rows[:count]]


def image_scores(patch_scores: np.ndarray) -> np.ndarray:
    return np.sort(patch_scores, axis=-1)[..., -WORST:].mean(axis=-1)


def _some(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [images[row] for row in sample_rows(len(images), _MOST_MEASURED, 0)]


def _float32(*arrays: np.ndarray) -> list[np.ndarray]:
    return [each.astype(np.float32) for each in arrays]
