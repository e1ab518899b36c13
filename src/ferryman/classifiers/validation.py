"""What a classifier predicted for images that were held out, and the figures that follow."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.stats.dependence import crossed
from ferryman.stats.intervals import Proportion
from ferryman.stats.quantification import Confusion

_MOST_CLASSES = 100


@dataclass(frozen=True, eq=False)
class Validation:
    """The predictions for held-out `rows`. `weights` say how much each row counts.

    `groups` are those of the rows, if whole groups were held out.
    """

    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    confidence: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    @cached_property
    def correct(self) -> np.ndarray:
        return self.predicted == self.truth

    @property
    def accuracy(self) -> float:
        return float(np.average(self.correct, weights=self.weights))

    @property
    def proportion(self) -> Proportion:
        return Proportion.of(self.correct, self.weights, self.groups)

    def confusion(self, n_classes: int) -> Confusion | None:
        """None for so many classes that few of their confusions have been seen."""
        if n_classes > _MOST_CLASSES:
            return None
        counts = np.zeros((n_classes, n_classes), np.int64)
        np.add.at(counts, (self.truth, self.predicted), 1)
        if self.groups is None:
            return Confusion(counts, 0.0)
        # A group's classes fail separately, so each of them is a unit of its own.
        cells = crossed(self.truth, self.groups)
        return Confusion(counts, Proportion.of(self.correct, groups=cells).correlation)

    def accuracy_by(self, codes: np.ndarray) -> list[tuple[int, int, float]]:
        """Each code that occurs, with its number of rows and the accuracy on them."""
        counts, right = np.bincount(codes), np.bincount(codes, self.correct)
        return [
            (int(c), int(counts[c]), float(right[c] / counts[c])) for c in np.flatnonzero(counts)
        ]
