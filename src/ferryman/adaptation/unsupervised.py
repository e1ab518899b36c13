"""Carry a classifier from a labelled source to an unlabelled target."""

import numpy as np

from ferryman.adaptation.alignment import align
from ferryman.adaptation.self_training import Examples, Ridge, self_train
from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.folds import stratified_folds
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.vectors import softmax


class Adapted:
    """Two classifiers for a target: one recentred onto it, and one then self-trained on it.

    Both are calibrated on the source, and lose confidence as the target's signal fades.
    `graph_probabilities` are the self-trained ones of the target's points, after propagation.
    `graph_scale` is their inverse temperature.
    """

    def __init__(
        self, source: np.ndarray, labels: np.ndarray, target: np.ndarray, graph_scale: float = 1.0
    ) -> None:
        k = labels.max() + 1
        self.alignment = align(source, labels, target)
        self.ridge = Ridge(Examples.balanced(self.alignment.source(source), labels), k)
        self._signal_share = self._signal_left(source, target)
        start = Ridge(Examples.balanced(self.alignment.source.whitened(source)(source), labels), k)
        self.projection = self.alignment.target.whitened(target)
        points = self.projection(target)
        weights, probabilities = self_train(start, points, NeighbourGraph(points, k))
        self.graph_probabilities = softmax(
            graph_scale * self._signal_share * np.log(probabilities + 1e-300)
        )
        self.weights = weights * start.inverse_temperature * self._signal_share

    def recentred(self, points: np.ndarray) -> np.ndarray:
        scores = self.alignment.target(points) @ self.ridge.weights
        return softmax(
            self._signal_share * self.ridge.inverse_temperature * scores
            + np.log(self.alignment.shares)
        )

    def self_trained(self, points: np.ndarray) -> np.ndarray:
        return softmax(self.projection(points) @ self.weights)

    def _signal_left(self, source: np.ndarray, target: np.ndarray) -> float:
        """Normalising blows a shrunken target up again, and with it the classifier's confidence.

        This undoes that, and also allows for class scores that vary less than the source's do.
        """
        axes = self.alignment.source.axes
        before, after = (np.sqrt((side @ axes).var(axis=0).sum()) for side in (source, target))
        scores = self.alignment.target(target) @ self.ridge.weights
        variety = scores.std() / (self.ridge.held_out_scores.std() or 1)
        return float(after / (before or 1) * min(1.0, variety))


def graph_inverse_temperature(source: np.ndarray, labels: np.ndarray, seed: int) -> float:
    """Calibrates `graph_probabilities`, by treating part of the source as a target."""
    folds = stratified_folds(labels, 2, np.random.default_rng(seed))
    if not folds or len(folds[0][1]) < 10:
        return 1.0
    train, held = folds[0]
    probabilities = Adapted(source[train], labels[train], source[held]).graph_probabilities
    return fit_inverse_temperature(np.log(probabilities + 1e-300), labels[held])
