"""Undo a shift that moved and scaled all classes alike."""

import numpy as np

from ferryman.classifiers.adaptation.mixture import Mixture, fit_mixture
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.stats.vectors import class_means, norms, softmax
from ferryman.stats.whitening import principal_axes

_TYPICAL = 0.7  # The share of a target that is trusted to show its move. The rest may be novel.
_FEWEST = 100
_LEAST_SIGNAL = 0.3  # The variance of the scores between classes, against that within them.
_SIGNAL_KEPT = 0.7, 1.4


def rigid_mixture(source: SourceModel, target: np.ndarray) -> Mixture:
    """The likelier of two fits: from the classes where they were, and from the target's mean."""
    model = source.discriminant
    sides = model.whiten(source.points), model.whiten(target)
    spokes = model.means - source.shares @ model.means
    # Across the span of the class means, the spread does not depend on their shares.
    span = principal_axes(spokes, min(len(spokes) - 1, spokes.shape[1] // 2))
    before, after = ((side - side @ span @ span.T).var(axis=0).sum() for side in sides)
    scale = float(np.clip(np.sqrt(after / (before or np.inf)), 0.2, 5))
    starts = model.means, sides[1].mean(axis=0) + scale * spokes
    return max((fit_mixture(source, target, s, scale) for s in starts), key=lambda each: each.fit)


def moved_back(source: SourceModel, target: np.ndarray, mixture: Mixture) -> np.ndarray | None:
    """None unless the classes then stand as far apart as the source's.

    A single cluster can be moved onto any class, so only several classes can vouch for a move.
    """
    if len(target) < _FEWEST:
        return None
    chances = softmax(mixture.classifier.with_shares(mixture.shares)(target))
    means = source.means.astype(np.float32)
    expected, own = chances @ means, means[chances.argmax(axis=1)]
    weights = (mixture.shares / source.shares)[source.labels]
    usual = _median(norms(source.points - means[source.labels]), weights)
    typical, scale = np.ones(len(target), bool), 1.0
    for _ in range(4):
        moved = target - (target - scale * expected)[typical].mean(axis=0)
        misses = norms(moved - scale * own)
        typical = misses <= np.quantile(misses, _TYPICAL)
        scale = float(np.clip(np.median(misses) / (usual or np.inf), 0.2, 5))
    moved /= scale

    before, after = source.held_out, source.logits(moved)
    before, after = (each - each.mean(axis=1, keepdims=True) for each in (before, after))
    centres = class_means(before, source.labels, source.n_classes)
    within = np.average(np.square(before - centres[source.labels]).mean(axis=1), weights=weights)
    between = mixture.shares @ np.square(centres - mixture.shares @ centres).mean(axis=1)
    if between <= _LEAST_SIGNAL * within:
        return None
    kept = (after.var(axis=0).mean() - within) / between
    return moved if _SIGNAL_KEPT[0] < kept < _SIGNAL_KEPT[1] else None


def _median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]])
