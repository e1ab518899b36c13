"""Which of two embeddings of the same images gives the better classifier from their few labels."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.semi_supervised import SelfTrainingRidge
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import sample_rows
from ferryman.stats.folds import stratified_folds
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
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, seed: int
) -> Comparison | None:
    """Both get the same folds and `fit`'s first method. None if no class has two labels."""
    known, others = np.flatnonzero(labels != UNLABELLED), np.flatnonzero(labels == UNLABELLED)
    others = others[sample_rows(len(others), _MOST_UNLABELLED, seed)]
    classes, truth = np.unique(labels[known], return_inverse=True)
    rng = np.random.default_rng(seed)
    rounds = (stratified_folds(truth, _FOLDS, rng, points=before[known]) for _ in range(_REPEATS))
    folds = [fold for each in rounds for fold in each]
    if not folds or len(classes) < 2:
        return None
    tested = np.unique(np.concatenate([held for _, held in folds]))

    labels = np.append(truth, np.full(len(others), UNLABELLED))

    def accuracies(points: np.ndarray) -> np.ndarray:
        ridge = SelfTrainingRidge(len(others) > 0, seed)
        ridge.fit(points[np.append(known, others)], labels)
        right = np.zeros(len(known))
        for rows, held in folds:
            function = ridge.refitted(np.where(np.isin(np.arange(len(labels)), rows), labels, -1))
            right[held] += function.predict(points[known[held]]) == truth[held]
        return right[tested] / _REPEATS

    first, second = accuracies(before), accuracies(after)
    return Comparison(
        float(first.mean()), float(second.mean()), *gain_interval(second - first), len(tested)
    )


def gain_interval(gains: np.ndarray) -> tuple[float, float]:
    """Student's, with one imagined win and one loss, so that few labels never look certain."""
    deviation = float(np.append(gains, [1.0, -1.0]).std(ddof=1))
    low, high = mean_interval(gains, deviation)
    return max(-1.0, low), min(1.0, high)
