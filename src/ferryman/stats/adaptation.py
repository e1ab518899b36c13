"""Carry a classifier from a labelled source to an unlabelled target."""

import numpy as np

from ferryman.stats.alignment import align
from ferryman.stats.calibration import sharpness
from ferryman.stats.folds import stratified_folds
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.self_training import Examples, Ridge, self_train
from ferryman.stats.vectors import softmax


class Adapted:
    """Two classifiers for a target: one recentred onto it, and one then self-trained on it.

    Both are calibrated on the source, and lose confidence as the target's signal fades.
    `own_chances` are the self-trained ones for the target's points, with their neighbours' say.
    """

    def __init__(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, sharpening: float = 1.0
    ) -> None:
        k = labels.max() + 1
        self.alignment = align(source, labels, target)
        self.ridge = Ridge(Examples.balanced(self.alignment.source(source), labels), k)
        self._fading = self._signal_left(source, target)
        start = Ridge(Examples.balanced(self.alignment.source.whitened(source)(source), labels), k)
        self.frame = self.alignment.target.whitened(target)
        points = self.frame(target)
        weights, chances = self_train(start, points, NeighbourGraph(points, k))
        self.own_chances = softmax(sharpening * self._fading * np.log(chances + 1e-300))
        self.weights = weights * start.sharpness * self._fading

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


def sharpening_on(source: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """The power that calibrates `own_chances`, found by treating part of the source as a target."""
    folds = stratified_folds(labels, 2, np.random.default_rng(seed))
    if not folds or len(folds[0][1]) < 10:
        return 1.0
    train, held = folds[0]
    chances = Adapted(source[train], labels[train], source[held]).own_chances
    return sharpness(np.log(chances + 1e-300), labels[held])
