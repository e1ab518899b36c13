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
_PER_DEFECT, _PER_GOOD = 3, 8
_MOST_DEFECT_PATCHES, _MOST_GOOD_PATCHES = 384, 512
_COVERED = 0.2  # Of the cell that a mask covers most.
_PENALTY, _GAIN = 1.0, 2.0
_MOST_MEASURED = 64
_UNCHANGED = 0.9  # The fraction of good images whose scores stay as they are.


@dataclass(frozen=True, eq=False)
class PatchDetector:
    """A Gaussian with a mean and a scale for each cell, and one covariance for all of them.

    A patch's score is its Mahalanobis distance, which is about 1 in a good image. Kernel ridge
    regression on the `examples` raises it where it resembles a known defect by more than the
    `margin` that good images reach, and never lowers it. So unseen kinds are found as before.
    The methods that score also work on torch tensors, for export.
    """

    means: Any
    axes: Any
    scales: Any
    examples: Any = None
    weights: Any = None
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

        It learns to tell their worst patches from the worst patches of good images.
        """
        if not (bad := [self._worst(patches, _PER_DEFECT, mask) for patches, mask in defects]):
            return self
        # Every third good image is kept aside, to measure the margin on.
        taught, aside = [p for row, p in enumerate(good) if row % 3 < 2], [*good[2::3]] or good
        sides = (
            np.concatenate(bad),
            np.concatenate([self._worst(p, _PER_GOOD) for p in _some(taught)]),
        )
        positive, negative = (
            side[sample_rows(len(side), most, 0)]
            for side, most in zip(sides, (_MOST_DEFECT_PATCHES, _MOST_GOOD_PATCHES), strict=True)
        )
        examples = np.concatenate([positive, negative])
        targets = np.arange(len(examples)) < len(positive)
        system = _kernel(examples, examples) + _PENALTY * np.eye(len(examples))
        weights = np.linalg.solve(system, targets).astype(np.float32)
        some = (normalised(self.residuals(patches)) for patches in _some(aside))
        reached = [(_kernel(units, examples) @ weights).max() for units in some]
        margin = np.array([np.quantile(reached, _UNCHANGED)], np.float32)
        return replace(self, examples=examples, weights=weights, margin=margin)

    def residuals(self, patches: Any) -> Any:
        return (patches - self.means) @ self.axes / self.scales

    def scores(self, residuals: Any) -> Any:
        """One for each patch."""
        distances = (residuals * residuals).sum(-1) ** 0.5
        if self.examples is None:
            return distances
        likeness = (
            _kernel(residuals / distances[..., None].clip(1e-6), self.examples) @ self.weights
        )
        return distances * (1 + _GAIN * (likeness - self.margin).clip(0))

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


def _kernel(units: Any, examples: Any) -> Any:
    return (units @ examples.T).clip(0) ** 2


def _float32(*arrays: np.ndarray) -> list[np.ndarray]:
    return [each.astype(np.float32) for each in arrays]
