"""Fit the source's classes to a target with new priors, one displacement and one scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.stats.vectors import Affine, class_means, norms, softmax, squared_distances
from ferryman.stats.whitening import principal_axes

_ROUNDS = 12
_PULL_TO_FULL_SCALE = 0.3
_SCALES = (0.1, 1.2)
_TYPICAL = 0.7  # The fraction of a target that is trusted to show its move. The rest may be novel.
_FEWEST = 100
_LEAST_SIGNAL = 0.3  # The variance of the logits between classes, against that within them.
_SIGNAL_KEPT = 0.7, 1.4


@dataclass(frozen=True)
class Mixture:
    """`classifier` assumes equal priors. `log_likelihood` is a mean, up to a constant."""

    classifier: Affine
    priors: np.ndarray
    log_likelihood: float

    def logits(self, points: np.ndarray) -> np.ndarray:
        """With the fitted priors."""
        return self.classifier.with_priors(self.priors)(points)


def class_span(centred_means: np.ndarray) -> np.ndarray:
    """Orthonormal columns along which the class means differ, at most half of all dimensions.

    New class priors move a set's mean, and change its variance, only within this span.
    """
    k, width = centred_means.shape
    return principal_axes(centred_means, min(k - 1, width // 2))


def fit_mixture(
    source: SourceModel, target: np.ndarray, start: np.ndarray, rigid: float | None = None
) -> Mixture:
    """Run EM from the whitened class means `start`, so that it finds the nearest explanation.

    The classes may draw together, unless `rigid` gives one scale for their means and their spread.
    """
    sharpness, usual = source.inverse_temperature / (rigid or 1) ** 2, source.whitened_means
    points, means, priors = source.whiten(target), start.astype(np.float32), source.priors
    centre, n, k = points.mean(axis=0), len(points), source.n_classes
    for _ in range(_ROUNDS):
        logits = np.log(priors).astype(np.float32)
        logits = logits - squared_distances(points, means) * (sharpness / 2)
        posterior = softmax(logits)
        mass = posterior.mean(axis=0)
        priors = (n * mass + k * source.priors / 2) / (n + k / 2)
        centred = usual - mass @ usual
        along = (posterior.T @ (points - centre) * centred).sum() / n
        spread = mass @ np.square(centred).sum(axis=1)
        scale = np.clip((along + _PULL_TO_FULL_SCALE) / (spread + _PULL_TO_FULL_SCALE), *_SCALES)
        means = centre + np.float32(rigid or scale) * centred
    classifier = source.with_means(means) * (rigid or 1) ** -2
    return Mixture(classifier, priors, float(logsumexp(logits, axis=1).mean()))


def rigid_mixture(source: SourceModel, target: np.ndarray) -> Mixture:
    """The likelier of two fits: from the classes where they were, and from the target's mean."""
    sides, means = (source.whiten(source.points), source.whiten(target)), source.whitened_means
    centred = means - source.priors @ means
    span = class_span(centred)
    before, after = ((side - side @ span @ span.T).var(axis=0).sum() for side in sides)
    scale = float(np.clip(np.sqrt(after / (before or np.inf)), 0.2, 5))
    starts = means, sides[1].mean(axis=0) + scale * centred
    fits = (fit_mixture(source, target, start, scale) for start in starts)
    return max(fits, key=lambda each: each.log_likelihood)


def moved_back(source: SourceModel, target: np.ndarray, mixture: Mixture) -> np.ndarray | None:
    """The target without its displacement and scale, if its classes are then as far apart as usual.

    A single cluster can be moved onto any class, so only several classes can confirm a move.
    """
    if len(target) < _FEWEST:
        return None
    posterior, means = softmax(mixture.logits(target)), source.means.astype(np.float32)
    expected, own = posterior @ means, means[posterior.argmax(axis=1)]
    weights = (mixture.priors / source.priors)[source.labels]
    residuals = norms(source.points - means[source.labels])
    usual = float(np.quantile(residuals, 0.5, weights=weights, method="inverted_cdf"))
    typical, scale = np.ones(len(target), bool), 1.0
    for _ in range(4):
        moved = target - (target - scale * expected)[typical].mean(axis=0)
        residuals = norms(moved - scale * own)
        typical = residuals <= np.quantile(residuals, _TYPICAL)
        scale = float(np.clip(np.median(residuals) / (usual or np.inf), 0.2, 5))
    moved /= scale

    before, after = source.held_out, source.classifier(moved)
    before, after = (each - each.mean(axis=1, keepdims=True) for each in (before, after))
    centres = class_means(before, source.labels, source.n_classes)
    within = np.average(np.square(before - centres[source.labels]).mean(axis=1), weights=weights)
    between = mixture.priors @ np.square(centres - mixture.priors @ centres).mean(axis=1)
    if between <= _LEAST_SIGNAL * within:
        return None
    kept = (after.var(axis=0).mean() - within) / between
    return moved if _SIGNAL_KEPT[0] < kept < _SIGNAL_KEPT[1] else None
