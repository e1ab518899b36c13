"""A labelled set of embeddings, with its class priors, class means and mean classifiers."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.stats.vectors import class_means, nearest_mean, norms, row_blocks, rows_by_class


@dataclass(frozen=True, eq=False)
class LabelledPoints:
    """The embeddings of a source or a target, each with a class number.

    The source and the target number their classes alike, so a class may have no points in one.
    """

    points: np.ndarray
    labels: np.ndarray
    n_classes: int

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def rows(self) -> list[np.ndarray]:
        """The row numbers of each class."""
        return rows_by_class(self.labels, self.n_classes)

    @cached_property
    def counts(self) -> np.ndarray:
        return np.array([len(rows) for rows in self.rows])

    @cached_property
    def classes(self) -> np.ndarray:
        """The classes that have points."""
        return np.flatnonzero(self.counts)

    @cached_property
    def priors(self) -> np.ndarray:
        return self.counts / self.counts.sum()

    @cached_property
    def means(self) -> np.ndarray:
        return class_means(self.points, self.labels, self.n_classes)

    @cached_property
    def radius(self) -> float:
        """The largest norm of a point."""
        return max(float(norms(block).max()) for block in self._blocks())

    def of_class(self, label: int) -> np.ndarray:
        """The points of one class, in float64."""
        return self.points[self.rows[label]].astype(float)

    def dot(self, rows: np.ndarray) -> np.ndarray:
        """Every point's dot product with each row, in float64."""
        return np.concatenate([block @ rows.T for block in self._blocks()])

    def nearest_mean(self, other: "LabelledPoints") -> np.ndarray:
        """For each point, the class of `other` whose mean is nearest."""
        scores = nearest_mean(other.means[other.classes])
        return other.classes[self._largest(scores.weights.T, scores.offsets)]

    def largest_dot_product(self, other: "LabelledPoints") -> np.ndarray:
        """For each point, the class of `other` whose mean has the largest dot product."""
        return other.classes[self._largest(other.means[other.classes], 0.0)]

    def accuracy(self, predicted: np.ndarray) -> float:
        return float((predicted == self.labels).mean())

    def generator(self, label: int, seed: int) -> np.random.Generator:
        """Random numbers for one class that do not depend on its name or number."""
        return np.random.default_rng([seed, self.rows[label][0]])

    def _largest(self, rows: np.ndarray, offsets: np.ndarray | float) -> np.ndarray:
        scores = (block @ rows.T + offsets for block in self._blocks(len(rows)))
        return np.concatenate([each.argmax(axis=1) for each in scores])

    def _blocks(self, columns: int = 0) -> Iterator[np.ndarray]:
        blocks = row_blocks(len(self), max(columns, self.points.shape[1]))
        return (self.points[block].astype(float) for block in blocks)


def shared_classes(source: LabelledPoints, target: LabelledPoints) -> np.ndarray:
    """The classes that have points in both sets."""
    return np.intersect1d(source.classes, target.classes)
