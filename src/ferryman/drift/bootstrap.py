"""95% bootstrap intervals for the headline figures of a labelled audit."""

import numpy as np

from ferryman.stats.intervals import bootstrap_interval, wilson
from ferryman.stats.vectors import norms
from ferryman.theory.margins import Margins, error_bound, margin_drops
from ferryman.theory.side import Side, shared_classes

_RESAMPLES = 200
Interval = dict[str, float]


def shift_intervals(source: Side, target: Side, seed: int) -> dict[str, Interval]:
    """Each class is resampled on both sides."""
    observed, resampled = [], []
    for label in shared_classes(source, target):
        rng = source.generator(label, seed)
        before, after = (
            _resampled_means(side.points[side.rows[label]], rng) for side in (source, target)
        )
        observed.append(norms(source.means[label] - target.means[label]))
        resampled.append(norms(before - after))
    return {
        "mean_shift": _around(np.mean(observed), np.mean(resampled, axis=0)),
        "max_class_shift": _around(np.max(observed), np.max(resampled, axis=0)),
    }


def share_interval(share: float, n: float) -> Interval:
    return dict(zip(("low", "high"), wilson(share, n), strict=True))


def bound_interval(source: Side, target: Side, margins: Margins, seed: int) -> Interval:
    """The margins are resampled, with the classifier held fixed."""
    generators = {label: source.generator(label, seed) for label in margins}

    def bound(drawn: Margins) -> float:
        return error_bound(drawn, margin_drops(drawn), target.shares)

    def resample(label: int, values: np.ndarray) -> np.ndarray:
        return generators[label].choice(values, len(values))

    resampled = [
        bound(
            {c: (resample(c, before), resample(c, after)) for c, (before, after) in margins.items()}
        )
        for _ in range(_RESAMPLES // 2)
    ]
    return _around(bound(margins), np.array(resampled), most=1)


def _resampled_means(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n = len(points)
    counts = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(_RESAMPLES)]
    return np.array(counts, points.dtype) @ points / n


def _around(value: float, resampled: np.ndarray, most: float = np.inf) -> Interval:
    return dict(zip(("low", "high"), bootstrap_interval(value, resampled, most), strict=True))
