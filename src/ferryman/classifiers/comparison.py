"""Which of two embeddings of the same images gives the better classifier from their few labels."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.base import Labelled
from ferryman.classifiers.semi_supervised import SelfTrainingRidge
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import sample_rows
from ferryman.stats.dependence import renumbered
from ferryman.stats.intervals import mean_interval

_FOLDS, _REPEATS = 5, 3
_MOST_UNLABELLED = 3_000


@dataclass(frozen=True)
class Comparison:
    """Cross-validated accuracies on `n` labels. `low` to `high` is a 95% interval of the gain."""

    before: float
    after: float
    low: float
    high: float
    n: int


def compare(
    before: np.ndarray,
    after: np.ndarray,
    labels: np.ndarray,
    seed: int,
    groups: np.ndarray | None = None,
) -> Comparison | None:
    """Both get the same folds and `fit`'s first method. None if no label can be held out.

    Whole `groups` lose their labels in turn. Their images stay, since refining has seen them.
    """
    known, others = np.flatnonzero(labels != UNLABELLED), np.flatnonzero(labels == UNLABELLED)
    others = others[sample_rows(len(others), _MOST_UNLABELLED, seed)]
    classes, truth = np.unique(labels[known], return_inverse=True)
    rng = np.random.default_rng(seed)
    own = Labelled(before[known], truth, None if groups is None else groups[known])
    rounds = (own.folds(_FOLDS, rng) for _ in range(_REPEATS if groups is None else 1))
    folds = [fold for each in rounds for fold in each]
    if not folds or len(classes) < 2:
        return None
    tested, times = np.unique(np.concatenate([held for _, held in folds]), return_counts=True)

    labels = np.append(truth, np.full(len(others), UNLABELLED))

    def accuracies(points: np.ndarray) -> np.ndarray:
        ridge = SelfTrainingRidge(len(others) > 0, seed)
        ridge.fit(points[np.append(known, others)], labels)
        right = np.zeros(len(known))
        for rows, held in folds:
            function = ridge.refitted(np.where(np.isin(np.arange(len(labels)), rows), labels, -1))
            right[held] += function.predict(points[known[held]]) == truth[held]
        return right[tested] / times

    first, second = accuracies(before), accuracies(after)
    return Comparison(
        float(first.mean()),
        float(second.mean()),
        *gain_interval(second - first, own.take(tested).groups),
        len(tested),
    )


def gain_interval(gains: np.ndarray, groups: np.ndarray | None = None) -> tuple[float, float]:
    """Student's, with one imagined win and one loss, so that few labels never look certain."""
    deviation = float(np.append(gains, [1.0, -1.0]).std(ddof=1))
    low, high = mean_interval(gains, deviation)
    if groups is not None and (groups := renumbered(groups)).max():
        # Each group's part in the mean, scaled so that the parts average to it.
        parts = (
            gains.mean() + np.bincount(groups, gains - gains.mean()) / np.bincount(groups).mean()
        )
        ends = mean_interval(parts)
        low, high = min(low, ends[0]), max(high, ends[1])
    return max(-1.0, low), min(1.0, high)
