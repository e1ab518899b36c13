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
_SINKHORN_ROUNDS, _FOR_ESTIMATED_MASSES, _FOR_EQUAL_MASSES = 20, 0.7, 0.85
# Standard deviations of the classes' log sizes. Sizes that fall evenly by 10:1 have about 0.7.
_EVEN, _UNEVEN = 0.3, 0.6
_FEW_CLASSES = 4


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


def weight_of_masses(n_classes: int) -> float:
    """From 1 for a few classes towards 0 for many, of which none dominates so easily."""
    return min(1.0, _FEW_CLASSES / n_classes) ** 2


def matched(probabilities: np.ndarray, masses: np.ndarray, strength: float) -> np.ndarray:
    """Entropic transport of the rows to classes with these masses, which `strength` 1 enforces.

    A lower strength only penalises other masses, by their Kullback–Leibler divergence.
    """
    scales = np.ones(len(masses))
    for _ in range(_SINKHORN_ROUNDS):
        found = (1 / (probabilities @ scales)) @ probabilities / len(probabilities)
        scales = (masses / found.clip(1e-9)) ** strength
    return probabilities * scales / (probabilities @ scales)[:, None]


def self_train(
    start: Ridge,
    points: np.ndarray,
    graph: NeighbourGraph,
    known: np.ndarray | None = None,
    inverse_temperature: float | None = None,
    weight: float = 0.5,
    masses: np.ndarray | None = None,
) -> np.ndarray:
    """The adapted weights. The pseudo-labels have `weight`, and `start`'s labels the rest.

    Each round propagates the pseudo-labels over the graph, sharpens them and refits. A point's next
    one leaves its own last one out, so that a mistake cannot confirm itself. `known` holds true
    labels, with -1 for none. `inverse_temperature` replaces `start`'s.

    With estimated `masses` of the classes, the pseudo-labels are matched to them, so that no class
    can swallow another. If the classes then come out about even, it starts again with equal ones.
    """
    k, n = start.n_classes, len(points)
    inverse = np.linalg.inv(
        (1 - weight) * start.moments + weight / n * (points.T @ points) + start.penalty
    )
    leverage = (points @ inverse * points).sum(axis=1, keepdims=True) * weight / n

    def trained(wanted: np.ndarray | None, strength: float) -> tuple[np.ndarray, np.ndarray]:
        scores = points @ start.weights
        for _ in range(_ROUNDS):
            pseudo_labels = softmax((inverse_temperature or start.inverse_temperature) * scores)
            if known is not None:
                pseudo_labels[known >= 0] = np.eye(k)[known[known >= 0]]
            targets = graph.smoothed(pseudo_labels, _PROPAGATION) ** _SHARPENING
            targets /= targets.sum(axis=1, keepdims=True)
            targets = (targets if wanted is None else matched(targets, wanted, strength)) - 1 / k
            moments = (1 - weight) * start.cross_moments + weight / n * (points.T @ targets)
            weights = inverse @ moments
            scores = (points @ weights - leverage * targets) / (1 - leverage)
        return weights, scores

    strength = _FOR_ESTIMATED_MASSES * weight_of_masses(k)
    weights, scores = trained(masses, strength)
    sizes = np.bincount(scores.argmax(axis=1), minlength=k) + 2
    even = float(np.interp(np.log(sizes).std(), (_EVEN, _UNEVEN), (1, 0)))
    if masses is None or not even:
        return weights
    strength += even * (_FOR_EQUAL_MASSES - strength)
    return trained(masses + even * (1 / k - masses), strength)[0]
