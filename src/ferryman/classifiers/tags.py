"""Ridge regression for each tag, on embeddings that are blended with their neighbours."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from ferryman.core.tags import PRESENT, UNCHECKED
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised, row_blocks
from ferryman.stats.whitening import Projection

NEIGHBOURS, OWN_SHARE = 8, 0.3
# The weight of an image's own point beside the blend, and the penalty. Held-out labels choose.
_SETTINGS = [(own, penalty) for own in (0.3, 0.6, 1.5) for penalty in (0.3, 1.0)]
_USUAL_SLOPE, _SLOPE_SPREAD, _OFFSET_SPREAD = 8.0, 0.5, 0.7
_FOLDS = 10


@dataclass(frozen=True, eq=False)
class TagFunction:
    """The logits are `features(embeddings) @ weights + offsets`, with a column per tag.

    The features are an image's projection, and its blend with the nearest rows of the `bank`. Those
    count as they are after smoothing over their own neighbours, which is `smoothed`.
    """

    centre: np.ndarray
    axes: np.ndarray
    bank: np.ndarray
    smoothed: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def around(cls, embeddings: np.ndarray, seed: int) -> "TagFunction":
        """All that needs no labels."""
        from ferryman.classifiers.semi_supervised import WhitenedSpace

        space, none = WhitenedSpace(embeddings, seed), np.zeros(0, np.float32)
        return cls(
            space.projection.centre,
            space.projection.axes,
            space.sampled,
            space.smoothed,
            none,
            none,
        )

    @property
    def n_neighbours(self) -> int:
        """A small set has few images of each kind."""
        return max(1, min(NEIGHBOURS, len(self.bank) // 30))

    def features(self, embeddings: np.ndarray) -> np.ndarray:
        points = Projection(self.centre, self.axes)(normalised(embeddings))
        found = nearest(points, self.bank, self.n_neighbours)[1]
        blocks = row_blocks(len(found), NEIGHBOURS * points.shape[1])
        around = np.concatenate([self.smoothed[found[block]].mean(axis=1) for block in blocks])
        return np.hstack([normalised(OWN_SHARE * points + (1 - OWN_SHARE) * around), points])

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        return self.features(embeddings) @ self.weights + self.offsets

    def fitted(
        self, features: np.ndarray, values: np.ndarray, groups: np.ndarray
    ) -> tuple["TagFunction", np.ndarray]:
        """The calibrated function, and the logits of each row while its group was held out."""
        folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLDS
        checked, trials = values != UNCHECKED, []
        for own, penalty in _SETTINGS:
            scale = np.repeat(np.array([1, own]) / np.hypot(1, own), features.shape[1] // 2)
            weights, offsets, held = _ridge(features * scale, values, folds, penalty)
            error = np.nansum(np.square(held.clip(0, 1) - values) * checked)
            trials.append((error, scale[:, None] * weights, offsets, held))
        _, weights, offsets, held = min(trials, key=lambda trial: trial[0])
        slopes, shifts = platt_scaling(held - 0.5, values, _USUAL_SLOPE)
        arrays = (
            each.astype(np.float32)
            for each in (weights * slopes, (offsets - 0.5) * slopes + shifts)
        )
        return replace(self, weights=next(arrays), offsets=next(arrays)), (
            held - 0.5
        ) * slopes + shifts


def _ridge(
    points: np.ndarray, values: np.ndarray, folds: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, offsets and held-out scores. Each tag learns only from the images checked for it."""
    extended = np.pad(points, [(0, 0), (0, 1)], constant_values=1)
    found, held = np.zeros((extended.shape[1], values.shape[1])), np.full(values.shape, np.nan)
    penalties = np.diag([*[penalty] * points.shape[1], 1e-3])
    patterns, members = np.unique(values != UNCHECKED, axis=1, return_inverse=True)
    for number, rows in enumerate(patterns.T):
        columns = np.flatnonzero(members.ravel() == number)
        x, y, own = extended[rows], values[rows][:, columns] == PRESENT, folds[rows]
        moments, cross = x.T @ x + penalties, x.T @ y
        found[:, columns] = np.linalg.solve(moments, cross)
        for fold in np.unique(own) if len({*own}) > 1 else ():
            out, their = x[own == fold], y[own == fold]
            without = np.linalg.solve(moments - out.T @ out, cross - out.T @ their)
            held[np.ix_(folds == fold, columns)] = extended[folds == fold] @ without
    return found[:-1], found[-1], held


def platt_scaling(
    scores: np.ndarray, values: np.ndarray, usual: float
) -> tuple[np.ndarray, np.ndarray]:
    """A slope and an offset for each tag's scores. A rare tag borrows those of the others."""
    checked, k = (values != UNCHECKED) & np.isfinite(scores), scores.shape[1]
    scores, truth = np.where(checked, scores, 0), values == PRESENT
    spreads = np.repeat([_SLOPE_SPREAD, _OFFSET_SPREAD], k + 1) * np.tile([2, *[1] * k], 2)

    def unpacked(parameters: np.ndarray) -> Any:
        logs, offsets = (part[0] + part[1:] for part in parameters.reshape(2, -1))
        return usual * np.exp(logs.clip(-8, 8)), offsets

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, offsets = unpacked(parameters)
        logits = scores * slopes + offsets
        errors = (scipy.special.expit(logits) - truth) * checked
        own = np.stack([(errors * scores).sum(axis=0) * slopes, errors.sum(axis=0)])
        gradient = np.column_stack([own.sum(axis=1), own]).ravel() + parameters / spreads**2
        misfit = (np.logaddexp(0, logits) - truth * logits)[checked].sum()
        return misfit + np.square(parameters / spreads).sum() / 2, gradient

    return unpacked(
        scipy.optimize.minimize(loss, np.zeros(2 * k + 2), jac=True, method="L-BFGS-B").x
    )


def best_thresholds(probabilities: np.ndarray) -> np.ndarray:
    """For each tag, the probability above which it has the highest expected F1 score.

    That is half of the score, as "Thresholding Classifiers to Maximize F1 Score" shows. Calibrated
    probabilities of all images give it more steadily than the few labels of a rare tag would.
    """
    ordered = -np.sort(-probabilities, axis=0)
    chosen = np.arange(1, len(ordered) + 1)[:, None]
    return (ordered.cumsum(axis=0) / (chosen + ordered.sum(axis=0))).max(axis=0)
