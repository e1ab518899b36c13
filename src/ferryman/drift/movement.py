"""How a target's embeddings moved as a whole: new class priors, a displacement and a scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ferryman.classifiers.adaptation.mixture import class_span
from ferryman.classifiers.adaptation.priors import priors_from_logits
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.drift.group_variation import GroupVariation
from ferryman.stats.duplicates import effective_size
from ferryman.stats.vectors import class_means, norms, squared_distances
from ferryman.stats.whitening import whitener

_MOST_PAIRED = 400
_ALONG_PER_ACROSS = 3.0  # A camera's faults move the mean at most about this far along the span.
_MERGING, _DISPLACED = 0.65, 40.0
# The standard deviations of one group's squared move, relative to its mean, and of its two spreads.
_GROUP_MOVE, _GROUP_SPREAD = 0.7, np.array([0.08, 0.35])
_SCALES = 0.3, 3.0
_SCALE_NOISE = 0.02  # What the source's own sampling leaves in the logarithm of the scale.


class ZScores(NamedTuple):
    """Four changes, in standard errors.

    The mean moves `across` and `along` the span of the class means, the `scale` changes either way,
    and the classes are `merging`.
    """

    across: float = 0.0
    along: float = 0.0
    scale: float = 0.0
    merging: float = 0.0


@dataclass(frozen=True)
class Movement:
    """`distance` is the length of the mean's move, and `shift` its square across the span.

    Both are relative to the spread of a class. `real` is the part of the move that exceeds noise,
    and `sharpness` is a factor on the logits for classes that have drawn together. `z` allows for
    how the source's groups differ, and `z_within_groups` does not.
    """

    priors: np.ndarray
    real: float
    distance: float
    scale: float
    sharpness: float
    shift: float
    z: ZScores
    z_within_groups: ZScores

    def undone(self, logits: np.ndarray, class_logits: np.ndarray) -> np.ndarray:
        """The moved points' `logits` as they would be without the displacement and the scale.

        `class_logits` are each class's mean logits on the source.
        """
        usual = self.priors @ class_logits
        centre = usual + self.real * (logits.mean(axis=0) - usual)
        return usual + (logits - centre) * (self.sharpness / self.scale)


class SourceMoments:
    """The source's means and variances, along the span of its class means and across it."""

    def __init__(self, model: SourceModel, variation: GroupVariation | None = None) -> None:
        self._variation = variation
        self._model, means, labels = model, model.means, model.labels
        self._span = class_span(means - model.priors @ means)
        self._variance_along = (model.points @ self._span).var(axis=0).sum()
        residuals, counts = model.points - means[labels], model.counts[labels]
        squares = norms(residuals) ** 2 - norms(residuals @ self._span) ** 2
        squares = squares.clip(1e-12) * counts / np.maximum(1, counts - 1)
        # One imagined image of the usual spread steadies a small class.
        sums, sizes = (np.bincount(labels, each, len(means)) for each in (squares, None))
        self._variances = (sums + squares.mean()) / (sizes + 1)

    def movement(self, points: np.ndarray) -> Movement:
        """New priors move the mean only along the span, whereas a fault moves it every way."""
        model, span, n = self._model, self._span, len(points)
        logits = model.classifier(points)
        mixed = priors_from_logits(logits, model.held_out, model.priors)
        inside, outside = points @ span, self._across(points)
        noise = float(np.square(mixed) @ (self._variances / model.counts))
        across, across_error = _squared_move(outside - self._across(mixed @ model.means), noise)
        along, along_error = _squared_move(
            inside - model.priors @ model.means @ span, self._variance_along / model.counts.sum()
        )
        priors = model.priors
        if mixed is not priors and self._fits_better_mixed(logits, mixed):
            explicable = _ALONG_PER_ACROSS * max(across, 0)
            weight = max(along, 0) ** 3 / (max(along, 0) ** 3 + explicable**3 + 1e-30)
            priors = priors + weight * (mixed - priors)

        centred = self._across(model.means - priors @ model.means)
        expected = float(priors @ (self._variances + norms(centred) ** 2))
        squares = norms(outside - outside.mean(axis=0)) ** 2 * n / (n - 1) + 1e-12
        change = np.log(squares.mean() / expected) / 2
        change_error = np.hypot(squares.std() / squares.mean() / np.sqrt(4 * n), _SCALE_NOISE)
        real = max(along - 2 * along_error, min(along + along_error, across - across_error), 0)
        scale, shift = float(np.clip(np.exp(change), *_SCALES)), max(across, 0) / expected
        kept, merging = self._separation((logits - logits.mean(axis=0)) / scale, priors)
        # A displacement shows its own cost. Classes that only draw together show half of theirs.
        alone = (1 - kept) / (1 - kept + _DISPLACED * shift + 1e-9)
        alone *= np.interp(merging, (2, 4), (0, 1))
        z: tuple[float, ...] = (
            across / across_error,
            along / along_error,
            float(abs(change) / change_error),
            merging,
        )
        within_groups = ZScores(*z)
        if self._variation:
            z = self._beyond_groups(self._variation, z, n, (across, along, abs(change), 1 - kept))
        return Movement(
            priors,
            real / (real + inside.var(axis=0).sum() / n + 1e-30),
            float(norms(points.mean(axis=0) - priors @ model.means) / np.sqrt(expected)),
            scale,
            float(kept ** (_MERGING * alone)),
            shift,
            ZScores(*z),
            within_groups,
        )

    def _beyond_groups(
        self, variation: GroupVariation, z: tuple[float, ...], n: int, changes: tuple[float, ...]
    ) -> tuple[float, ...]:
        """The z-scores of the `changes`, if new groups alone may differ as the source's do."""
        weight = variation.weight(n)
        move = variation.embedding * weight
        errors = _GROUP_MOVE * move, self._variance_along * weight, *_GROUP_SPREAD * np.sqrt(weight)
        usual = move, 0, 0, 0
        return tuple(
            map(min, z, (np.subtract(changes, usual) / (np.array(errors) + 1e-12)).tolist())
        )

    def _across(self, vectors: np.ndarray) -> np.ndarray:
        return vectors - vectors @ self._span @ self._span.T

    def _separation(self, logits: np.ndarray, priors: np.ndarray) -> tuple[float, float]:
        """The part of the classes' distances that centred logits keep, and its z-score."""
        model = self._model
        weights = (priors / model.priors)[model.labels]
        usual, now = (each - each.mean(axis=1, keepdims=True) for each in (model.held_out, logits))
        within = norms(usual - class_means(usual, model.labels, len(priors))[model.labels]) ** 2
        before, after = norms(usual - np.average(usual, 0, weights)) ** 2, norms(now) ** 2
        total, noise = (float(np.average(each, weights=weights)) for each in (before, within))
        if total < 1.3 * noise:  # One class, or classes that hardly stand apart anyway.
            return 1.0, 0.0
        fall = total - after.mean() * len(now) / (len(now) - 1)
        spread = max(after.var(), np.average((before - total) ** 2, weights=weights))
        error = np.sqrt(spread * (1 / len(now) + 1 / effective_size(weights)) + (0.02 * total) ** 2)
        return float(np.sqrt(np.clip(1 - fall / (total - noise), 0.05, 1))), float(fall / error)

    def _fits_better_mixed(self, logits: np.ndarray, mixed: np.ndarray) -> bool:
        """Whether the priors `mixed` explain the logits at least as well as a displacement does."""
        model = self._model
        usual, centres, now = (
            each - each.mean(axis=1, keepdims=True)
            for each in (model.held_out, model.classifier(model.means), logits)
        )
        whiten = whitener(usual - centres[model.labels], shrinkage=0.01)
        now, centres = now @ whiten, centres @ whiten

        def log_likelihood(points: np.ndarray, priors: np.ndarray) -> float:
            each = logsumexp(np.log(priors) - squared_distances(points, centres) / 2, axis=1)
            return float(each.mean())

        displaced = now - now.mean(axis=0) + model.priors @ centres
        return log_likelihood(now, mixed) >= log_likelihood(displaced, model.priors)


def _squared_move(offsets: np.ndarray, origin_variance: float) -> tuple[float, float]:
    """The squared length of the offsets' true mean, and its standard error if that is 0."""
    n, centred = len(offsets), offsets - offsets.mean(axis=0)
    variance = float(np.square(centred).sum()) / (n - 1) + 1e-12
    products = centred[:_MOST_PAIRED] @ centred[:_MOST_PAIRED].T
    overlap = float(np.sqrt(np.square(products[np.triu_indices(len(products), 1)]).mean()))
    noise = variance / n + origin_variance
    relative = max(overlap / variance, max(1, offsets.shape[1]) ** -0.5)
    return float(norms(offsets.mean(axis=0)) ** 2 - noise), float(np.sqrt(2) * relative * noise)
