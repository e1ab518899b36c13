"""Linear discriminant analysis, whose leave-one-out scores have a closed form."""

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.stats.calibration import brier_scores, fit_inverse_temperature
from ferryman.stats.folds import stratified_folds
from ferryman.stats.vectors import (
    Affine,
    class_means,
    fresh_point_factor,
    nearest_mean,
    softmax,
    squared_distances,
)
from ferryman.stats.whitening import random_axes

_PENALTIES = (0.1, 0.5, 2.0, 8.0, 100.0)  # In units of the mean variance within a class.
_SCORES_TO_CHOOSE_WITH = 300_000


class Whitened:
    """Coordinates in which the classes are round: subtract `centre`, and multiply by `axes`."""

    centre: np.ndarray
    axes: np.ndarray

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre).astype(np.float32) @ self.axes

    def nearest_of(self, means: np.ndarray) -> Affine:
        """The scores for these whitened means, but for a constant in each row."""
        scores = nearest_mean(means)
        weights = self.axes.astype(float) @ scores.weights
        return Affine(weights, scores.offsets - self.centre @ weights)


class Discriminant(Whitened):
    """Gaussian classes that share a covariance, which is shrunk as far as held-out points ask.

    Scores are minus half a squared distance after `whiten`, and assume equal class priors.
    """

    def __init__(
        self, points: np.ndarray, labels: np.ndarray, penalty: float | None = None
    ) -> None:
        self.counts = np.bincount(labels)
        self.centre = points.mean(axis=0, dtype=float)
        means = class_means(points, labels, len(self.counts))
        residuals = points - means[labels]
        self._freedom = max(1, len(labels) - len(self.counts))
        sketch = random_axes(points.shape[1])
        residuals = residuals if sketch is None else residuals @ sketch
        variances, axes = np.linalg.eigh(residuals.T @ residuals / self._freedom)
        axes = axes if sketch is None else sketch @ axes
        variances = variances.clip(0)
        # Classes without any spread still need a scale, which their distances then give.
        unit = max(variances.mean(), 1e-6 * means.var(axis=0).mean(), 1e-18)
        rows = sample_rows(len(labels), max(300, _SCORES_TO_CHOOSE_WITH // len(means)), 0)
        rotated, centres = (
            (each - self.centre).astype(np.float32) @ axes.astype(np.float32)
            for each in (points[rows], means)
        )

        def loss(penalty: float) -> float:
            scale = ((variances + penalty * unit) ** -0.5).astype(np.float32)
            scores = self._left_out(rotated * scale, labels[rows], centres * scale).astype(float)
            probabilities = softmax(scores * fit_inverse_temperature(scores, labels[rows]))
            return float(brier_scores(probabilities, labels[rows]).mean())

        self.penalty = penalty or min(reversed(_PENALTIES), key=loss) * unit
        self.axes = (axes / np.sqrt(variances + self.penalty)).astype(np.float32)
        self.means = self.whiten(means)

    def scores(self, whitened: np.ndarray) -> np.ndarray:
        return squared_distances(whitened, self.means) / -2

    def held_out_scores(self, whitened: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For points that it was fitted on: what each would score if it were new."""
        return self._left_out(whitened, labels, self.means)

    def group_held_out_scores(
        self, points: np.ndarray, labels: np.ndarray, groups: np.ndarray, fitted: np.ndarray
    ) -> np.ndarray:
        """What each point would score if its whole group were new. It was fitted on `fitted` rows.

        A point gets NaN if no other fold has its class.
        """
        k, scores = len(self.means), np.full((len(points), len(self.means)), np.nan, np.float32)
        for train, held in stratified_folds(labels, 5, np.random.default_rng(0), groups=groups):
            classes, own = np.unique(labels[train := train[fitted[train]]], return_inverse=True)
            if len(classes) < 2:
                continue
            model, held = (
                Discriminant(points[train], own, self.penalty),
                held[np.isin(labels[held], classes)],
            )
            found = model.scores(model.whiten(points[held]))
            # A class that only this fold has counts as the furthest, since no infinity may enter.
            scores[held] = found.min(axis=1, keepdims=True).repeat(k, axis=1)
            scores[held[:, None], classes] = found
        return scores

    def _left_out(self, points: np.ndarray, labels: np.ndarray, means: np.ndarray) -> np.ndarray:
        """A point leaves its class's mean, and by Sherman–Morrison the covariance too."""
        own, counts = (np.arange(len(points)), labels), self.counts[labels]
        stretch = (counts / np.maximum(1, counts - 1)).astype(points.dtype)
        residuals = points - means[labels]
        lengths, weight = np.vecdot(residuals, residuals), stretch / self._freedom
        gain = weight / (1 - weight * lengths).clip(1e-3)
        along = np.vecdot(residuals, points)[:, None] - residuals @ means.T
        squares = squared_distances(points, means) + gain[:, None] * np.square(along)
        squares[own] = fresh_point_factor(counts) * lengths * (1 + gain * lengths)
        return squares / -2
