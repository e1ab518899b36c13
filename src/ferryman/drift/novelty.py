"""Which target points belong to no source class."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.alignment import dimensions_for
from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.stats.neighbours import NEIGHBOURS, NeighbourGraph, nearest
from ferryman.stats.vectors import row_blocks, squared_distances
from ferryman.stats.whitening import Projection, principal_axes

_BEYOND_DOUBT = 0.999  # A quantile of the distances within the source.
_PROPAGATION = 0.7
_TYPICAL = (0.1, 0.4)  # Quantiles low enough to lie among the known classes.


def novelty_scores(adapted: Adapted, target: np.ndarray) -> np.ndarray:
    """Higher is more novel.

    With the displacement undone, a novel point is far from the source and claimed by no class.
    Novel points also come in groups, so each score is blended with its neighbours'.
    """
    source, sample, k = adapted.source, adapted.sample, adapted.source.n_classes
    centre = source.means.mean(axis=0)
    move = adapted.points.mean(axis=0) - adapted.shares @ source.means
    move *= adapted.change is not Change.NONE
    pooled = np.concatenate([source.points - centre, adapted.points - centre - move])
    axes = principal_axes(pooled, dimensions_for(k))
    points = Projection(centre + move, axes)(target).astype(np.float32)
    bank = Projection(centre, axes)(source.points).astype(np.float32)
    far = nearest(points, bank, NEIGHBOURS)[0].mean(axis=1)
    logits = (adapted.classifier(target[block]) for block in row_blocks(len(target), k))
    unclaimed = np.concatenate([each.mean(axis=1) - each.max(axis=1) for each in logits])
    raw = np.mean([(each - each.mean()) / (each.std() or 1) for each in (far, unclaimed)], axis=0)
    scores = raw.copy()
    scores[sample] = NeighbourGraph(points[sample], k).smoothed(raw[sample], _PROPAGATION)
    if len(rest := np.setdiff1d(np.arange(len(points)), sample)):
        around = scores[sample][nearest(points[rest], points[sample], NEIGHBOURS)[1]].mean(axis=1)
        scores[rest] = (1 - _PROPAGATION) * raw[rest] + _PROPAGATION * around
    return scores


@dataclass(frozen=True)
class Outliers:
    clear: np.ndarray  # Which target points lie far beyond every source class.
    away: np.ndarray  # Which are far enough from them to be another class at all.


def find_outliers(source: np.ndarray, means: np.ndarray, target: np.ndarray) -> Outliers:
    """Compare the target's distances to the source with the source's own.

    The common displacement is removed first, and the comparison allows for a change of style that
    lengthens and spreads all distances. So this finds only a minority that stands well apart.
    """
    k = max(1, min(3, len(source) - 1))
    usual = nearest(source, source, k, skip_own=True)[0].mean(axis=1)
    moved_back = (target - _common_move(means, target)).astype(source.dtype)
    found = nearest(moved_back, source, k)[0].mean(axis=1)
    # However tight a class is, a point within half the way to the next one has merely moved.
    half_way = np.median(nearest(means, means, 1, skip_own=True)[0]) / 2
    away = nearest(target, means, 1)[0][:, 0] > half_way
    theirs, ours = np.quantile(found, _TYPICAL), np.quantile(usual, _TYPICAL)
    stretch = max(1.0, np.ptp(theirs) / (np.ptp(ours) or np.inf))
    matched = min(ours[0], theirs[0]) + (found - theirs[0]) / stretch
    return Outliers((found > half_way) & (matched > np.quantile(usual, _BEYOND_DOUBT)), away)


def _common_move(means: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The mean offset from the nearest class mean, among the half of the points nearest to one."""
    move = np.zeros(target.shape[1])
    for _ in range(5):
        distances = squared_distances(target - move, means)
        close = distances.min(axis=1) <= np.median(distances.min(axis=1))
        move = (target[close] - means[distances[close].argmin(axis=1)]).mean(axis=0)
    # A mean of few points is mostly their own noise, and removing it would hide them.
    return move * close.sum() / (close.sum() + 5)
