"""What a model was fitted on, as a few numbers per image, from which no image can be rebuilt."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import scipy

from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import norms

UNSEEN, NOT_HELD_OUT = -2, -1
_NUMBERS = 16
_ROUNDING = 2e-3  # How far another device or batch size may move an embedding, for its length.


@dataclass(frozen=True)
class TrainingRecord:
    """`sketches` are the labelled images' embeddings times `axes`.

    `held_out` is the class that each got in cross-validation, or `NOT_HELD_OUT`.
    """

    axes: np.ndarray
    sketches: np.ndarray
    held_out: np.ndarray

    @classmethod
    def of(cls, embeddings: np.ndarray, held_out: np.ndarray) -> "TrainingRecord":
        axes = np.random.default_rng(0).normal(size=(embeddings.shape[1], _NUMBERS))
        axes = axes.astype(np.float32)
        return cls(axes, embeddings @ axes, held_out.astype(np.int32))

    def recall(self, embeddings: np.ndarray) -> np.ndarray:
        """For each image its entry of `held_out`, or `UNSEEN`."""
        tree, tolerance = self._index
        sketches = embeddings[:, : len(self.axes)] @ self.axes  # Without what refining appended.
        _, rows = tree.query(sketches, distance_upper_bound=tolerance)
        return np.append(self.held_out, np.int32(UNSEEN))[rows]

    @cached_property
    def _index(self) -> tuple["scipy.spatial.KDTree", float]:
        distinct = np.unique(self.sketches, axis=0).astype(float)
        tolerance = _ROUNDING * float(np.median(norms(distinct)))
        if len(distinct) > 1:  # In a very tight class, that would take in other images.
            gaps = nearest(distinct[:500], distinct, 1, skip_own=True)[0]
            tolerance = min(tolerance, float(np.median(gaps)) / 10)
        return scipy.spatial.KDTree(self.sketches), tolerance

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
