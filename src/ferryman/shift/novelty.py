"""Which target points belong to no source class."""

from dataclasses import dataclass

import numpy as np

from ferryman.adaptation.alignment import Alignment
from ferryman.adaptation.self_training import Ridge
from ferryman.stats.graph import NEIGHBOURS, NeighbourGraph
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import class_means, squared_distances

_USUAL, _BEYOND_DOUBT = 0.9, 0.999  # Quantiles of the distances within the source.
_MANY = 0.02
_PROPAGATION = 0.7
_TYPICAL = (0.1, 0.4)  # Quantiles low enough to lie among the known classes.


def novelty_scores(
    source: np.ndarray, target: np.ndarray, sample: np.ndarray, alignment: Alignment, ridge: Ridge
) -> np.ndarray:
    """Higher is more novel. `sample` are the target's rows that stand for the rest.

    With the displacement undone, a novel point is far from the source and claimed by no class.
    Novel points also come in groups, so each score is blended with its neighbours'.
    """
    points = alignment.target(target).astype(np.float32)
    far = nearest(points, alignment.source(source).astype(np.float32), NEIGHBOURS)[0].mean(axis=1)
    unclaimed = -(points @ ridge.weights).max(axis=1)
    raw = np.mean([(each - each.mean()) / (each.std() or 1) for each in (far, unclaimed)], axis=0)
    graph = NeighbourGraph(points[sample], ridge.n_classes)
    scores = raw.copy()
    scores[sample] = graph.smoothed(raw[sample], _PROPAGATION)
    if len(rest := np.setdiff1d(np.arange(len(points)), sample)):
        around = scores[sample][nearest(points[rest], points[sample], NEIGHBOURS)[1]].mean(axis=1)
        scores[rest] = (1 - _PROPAGATION) * raw[rest] + _PROPAGATION * around
    return scores


@dataclass(frozen=True)
class Outliers:
    clear: np.ndarray  # Which target points lie far beyond every source class.
    share: float  # The estimated share of novel points, the less clear ones included.


def find_outliers(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> Outliers:
    """Compare the target's distances to the source with the source's own.

    The common displacement is removed first, and the comparison allows for a change of style that
    lengthens and spreads all distances. So a mostly novel target passes for a shifted one.
    """
    k = max(1, min(3, len(source) - 1))
    usual = nearest(source, source, k, skip_own=True)[0].mean(axis=1)
    means = class_means(source, labels, labels.max() + 1)
    moved_back = target - _common_move(means, target)
    found = nearest(moved_back.astype(source.dtype), source, k)[0].mean(axis=1)
    # However tight a class is, a point within half the way to the next one has merely moved.
    away = found > np.median(nearest(means, means, 1, skip_own=True)[0]) / 2
    theirs, ours = np.quantile(found, _TYPICAL), np.quantile(usual, _TYPICAL)
    stretch = max(1.0, np.ptp(theirs) / (np.ptp(ours) or np.inf))
    found = min(ours[0], theirs[0]) + (found - theirs[0]) / stretch
    # Known classes leave a known share above any quantile. What exceeds that is novel.
    excess = ((away & (found > np.quantile(usual, _USUAL))).mean() - (1 - _USUAL)) / _USUAL
    clear = away & (found > np.quantile(usual, _BEYOND_DOUBT))
    pairs = 1 / len(target) + 1 / len(source)
    if excess < 2 * np.sqrt(_USUAL * (1 - _USUAL) * pairs) and clear.mean() < _MANY + 3 * pairs:
        return Outliers(np.zeros(len(target), bool), 0.0)
    return Outliers(clear, float(max(excess, clear.mean())))


def _common_move(means: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The mean offset from the nearest class mean, among the half of the points nearest to one."""
    move = np.zeros(target.shape[1])
    for _ in range(5):
        distances = squared_distances(target - move, means)
        close = distances.min(axis=1) <= np.median(distances.min(axis=1))
        move = (target[close] - means[distances[close].argmin(axis=1)]).mean(axis=0)
    # A mean of few points is mostly their own noise, and removing it would hide them.
    return move * close.sum() / (close.sum() + 5)
