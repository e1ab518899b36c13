"""A ridge classifier that goes on to learn from its own labels for unlabelled points."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.calibration import sharpness
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.vectors import softmax

_PENALTY = 0.5
_ROUNDS = 7
_SAY_OF_GUESSES = 0.5
_NEIGHBOURS_PULL = 0.5
_SHARPENING = 3


@dataclass(frozen=True)
class Examples:
    """Labelled unit vectors. `weights` give each its say in the classifier."""

    points: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    @classmethod
    def balanced(cls, points: np.ndarray, labels: np.ndarray) -> "Examples":
        return cls(points, labels, 1 / np.bincount(labels)[labels])


class Ridge:
    """Least squares onto centred one-hot labels. Scores are `points @ weights`."""

    def __init__(self, examples: Examples, n_classes: int) -> None:
        points, say = examples.points, examples.weights / examples.weights.sum()
        self.n_classes = n_classes
        self._goals = np.eye(n_classes)[examples.labels] - 1 / n_classes
        self.moments = (points.T * say) @ points
        self.pulls = (points.T * say) @ self._goals
        self.penalty = np.eye(points.shape[1]) * _PENALTY / points.shape[1]
        inverse = np.linalg.inv(self.moments + self.penalty)
        self.weights = inverse @ self.pulls
        own = ((points @ inverse * points).sum(axis=1) * say)[:, None]
        # What each example would score had it been left out.
        self.held_out_scores = (points @ self.weights - own * self._goals) / (1 - own)
        self.sharpness = sharpness(self.held_out_scores, examples.labels)


def self_train(
    start: Ridge,
    points: np.ndarray,
    graph: NeighbourGraph,
    known: np.ndarray | None = None,
    factor: float | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The adapted weights, and each point's class probabilities.

    Each round smooths the guesses over the graph, sharpens them and refits. A point's next guess
    leaves its own last one out, so that a mistake cannot confirm itself. No class share is
    imposed. `known` holds true labels, with -1 for none. `factor` replaces `start.sharpness`.
    """
    k, n, say = start.n_classes, len(points), _SAY_OF_GUESSES
    inverse = np.linalg.inv((1 - say) * start.moments + say * points.T @ points / n + start.penalty)
    own = (points @ inverse * points).sum(axis=1, keepdims=True) * say / n
    scores = points @ start.weights
    for _ in range(_ROUNDS):
        guesses = softmax((factor or start.sharpness) * scores)
        if known is not None:
            guesses[known >= 0] = np.eye(k)[known[known >= 0]]
        chances = graph.smoothed(guesses, _NEIGHBOURS_PULL)
        goals = chances**_SHARPENING
        goals = goals / goals.sum(axis=1, keepdims=True) - 1 / k
        weights = inverse @ ((1 - say) * start.pulls + say * points.T @ goals / n)
        scores = (points @ weights - own * goals) / (1 - own)
    return weights, chances
