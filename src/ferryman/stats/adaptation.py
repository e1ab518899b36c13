"""Carry a classifier from a labelled source to an unlabelled target.

The constants behind it were chosen on restyled CIFAR-100, which no published figure is scored on.
"""

import numpy as np

from ferryman.stats.alignment import align
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.self_training import Examples, Ridge, self_train
from ferryman.stats.vectors import softmax


class Adapted:
    """Two classifiers for a target: one recentred onto it, one then self-trained on it."""

    def __init__(self, source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> None:
        k = labels.max() + 1
        self.alignment = align(source, labels, target)
        self.ridge = Ridge(Examples.balanced(self.alignment.source(source), labels), k)
        self._fading = self._signal_left(source, target)
        whitened = self.alignment.source.whitened(source)(source)
        start = Ridge(Examples.balanced(whitened, labels), k)
        self.frame = self.alignment.target.whitened(target)
        points = self.frame(target)
        weights, self.own_chances = self_train(start, points, NeighbourGraph(points, k))
        self.weights = weights * start.sharpness

    def recentred(self, points: np.ndarray) -> np.ndarray:
        scores = self.alignment.target(points) @ self.ridge.weights
        return softmax(self._fading * self.ridge.sharpness * scores + np.log(self.alignment.shares))

    def self_trained(self, points: np.ndarray) -> np.ndarray:
        return softmax(self.frame(points) @ self.weights)

    def _signal_left(self, source: np.ndarray, target: np.ndarray) -> float:
        """Normalising blows a shrunken target up again, and with it the classifier's confidence.

        This undoes that, and also allows for class scores that vary less than the source's do.
        """
        axes = self.alignment.source.axes
        before, after = (np.sqrt((side @ axes).var(axis=0).sum()) for side in (source, target))
        scores = self.alignment.target(target) @ self.ridge.weights
        variety = scores.std() / (self.ridge.held_out_scores.std() or 1)
        return float(after / (before or 1) * min(1.0, variety))
