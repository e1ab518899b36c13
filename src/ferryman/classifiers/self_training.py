"""Ridge classification, and self-training on its own predictions for unlabelled points."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import softmax

MOST_CLASSES = 100  # With more, least squares ranks classes too poorly for self-training.
_PENALTY = 0.5
_ROUNDS = 7
_PROPAGATION = 0.5
_SHARPENING = 3


@dataclass(frozen=True)
class Examples:
    """Labelled unit vectors. `weights` are their sample weights."""

    points: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def balanced(cls, points: np.ndarray, labels: np.ndarray) -> "Examples":
        return cls(points, labels, 1 / np.bincount(labels)[labels])


class Ridge:
    """Least squares onto centred one-hot labels. Scores are `points @ weights`."""

    def __init__(self, examples: Examples, n_classes: int) -> None:
        points, weight = examples.points, examples.weights / examples.weights.sum()
        self.n_classes = n_classes
        self._targets = np.eye(n_classes)[examples.labels] - 1 / n_classes
        self.moments = (points.T * weight) @ points
        self.cross_moments = (points.T * weight) @ self._targets
        self.penalty = np.eye(points.shape[1]) * _PENALTY / points.shape[1]
        self._examples, self._inverse = examples, np.linalg.inv(self.moments + self.penalty)
        self.weights = self._inverse @ self.cross_moments

    @cached_property
    def held_out_scores(self) -> np.ndarray:
        """What each example would score if it had been left out."""
        points, weight = self._examples.points, self._examples.weights
        leverage = ((points @ self._inverse * points).sum(axis=1) * weight / weight.sum())[:, None]
        return (points @ self.weights - leverage * self._targets) / (1 - leverage)

    @cached_property
    def inverse_temperature(self) -> float:
        return fit_inverse_temperature(self.held_out_scores, self._examples.labels)


def self_train(
    start: Ridge,
    points: np.ndarray,
    graph: NeighbourGraph,
    known: np.ndarray | None = None,
    inverse_temperature: float | None = None,
    weight: float = 0.5,
) -> np.ndarray:
    """The adapted weights. The pseudo-labels have `weight`, and `start`'s labels the rest.

    Each round propagates the pseudo-labels over the graph, sharpens them and refits. A point's next
    one leaves its own last one out, so that a mistake cannot confirm itself. No class prior is
    imposed. `known` holds true labels, with -1 for none. `inverse_temperature` replaces `start`'s.
    """
    k, n = start.n_classes, len(points)
    inverse = np.linalg.inv(
        (1 - weight) * start.moments + weight / n * (points.T @ points) + start.penalty
    )
    leverage = (points @ inverse * points).sum(axis=1, keepdims=True) * weight / n
    scores = points @ start.weights
    for _ in range(_ROUNDS):
        pseudo_labels = softmax((inverse_temperature or start.inverse_temperature) * scores)
        if known is not None:
            pseudo_labels[known >= 0] = np.eye(k)[known[known >= 0]]
        targets = graph.smoothed(pseudo_labels, _PROPAGATION) ** _SHARPENING
        targets = targets / targets.sum(axis=1, keepdims=True) - 1 / k
        weights = inverse @ ((1 - weight) * start.cross_moments + weight / n * (points.T @ targets))
        scores = (points @ weights - leverage * targets) / (1 - leverage)
    return weights
