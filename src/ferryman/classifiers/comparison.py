"""Which of two embeddings of the same images gives the better classifier from their few labels."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ferryman.classifiers.few_labels import FewLabelRidge
from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import Samples, sample_rows
from ferryman.stats.folds import stratified_folds
from ferryman.stats.vectors import normalised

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
    if not folds:
        return None
    tested = np.unique(np.concatenate([held for _, held in folds]))

    def rightness(points: np.ndarray) -> np.ndarray:
        labelled = Embeddings(points[known], Samples.of(truth, list(map(str, classes))))
        ridge = FewLabelRidge(labelled, None, points[others])
        projected, right = ridge.projection(normalised(labelled.embeddings)), np.zeros(len(known))
        for rows, held in folds:
            right[held] += (projected[held] @ ridge.fit(rows)[0]).argmax(axis=1) == truth[held]
        return right[tested] / _REPEATS

    first, second = rightness(before), rightness(after)
    return Comparison(
        float(first.mean()), float(second.mean()), *gain_interval(second - first), len(tested)
    )


def gain_interval(gains: np.ndarray) -> tuple[float, float]:
    """Student's, with one imagined win and one loss, so that few labels never look certain."""
    padded = np.append(gains, [1.0, -1.0])
    half = stdtrit(len(gains) - 1, 0.975) * padded.std(ddof=1) / np.sqrt(len(gains))
    low, high = np.clip([gains.mean() - half, gains.mean() + half], -1, 1)
    return float(low), float(high)
