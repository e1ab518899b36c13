"""Which embeddings of the same images give the better classifier from their few labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferryman.classifiers.base import Labelled
from ferryman.classifiers.self_training import MOST_CLASSES
from ferryman.classifiers.semi_supervised import (
    RIDGE_INVERSE_TEMPERATURE,
    DiscriminantClassifier,
    SelfTrainingRidge,
)
from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import sample_rows
from ferryman.stats.calibration import brier_scores, calibrated, fit_inverse_temperature
from ferryman.stats.dependence import renumbered
from ferryman.stats.duplicates import effective_size
from ferryman.stats.folds import sample_every_class
from ferryman.stats.intervals import mean_interval

_FOLDS, _REPEATS = 5, 3
_MOST_UNLABELLED, _MOST_LABELLED = 3_000, 2_000
_NEGLIGIBLE_GAIN = 0.005  # In the Brier score.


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


def best_of(candidates: Sequence[Embeddings], groups: np.ndarray | None, seed: int) -> int:
    """The first's position, unless a later one gives clearly better held-out probabilities.

    All have the same labels. Self-training is left out, since it favours none of them.
    """
    data, rng = replace(Labelled.of(candidates[0]), groups=groups), np.random.default_rng(seed)
    known, others = data.known, np.flatnonzero(data.labels == UNLABELLED)
    known = known[sample_every_class(data.labels[known], _MOST_LABELLED, rng)]
    rows = np.append(known, others[sample_rows(len(others), _MOST_UNLABELLED, rng)])
    classes, labels = np.unique(data.labels[known], return_inverse=True)
    if len(classes) < 2 or not (
        folds := replace(data.take(known), labels=labels).folds(_FOLDS, rng)
    ):
        return 0
    tested = np.concatenate([held for _, held in folds])

    def only(some: np.ndarray) -> np.ndarray:
        given = np.full(len(rows), UNLABELLED)
        given[some] = labels[some]
        return given

    def losses(candidate: Embeddings) -> np.ndarray:
        points, everything = candidate.embeddings[rows], only(np.arange(len(known)))
        if len(classes) > MOST_CLASSES:
            refitted = DiscriminantClassifier().fit(points, everything).refitted
        else:
            refitted = SelfTrainingRidge(False, seed).fit(points, everything).refitted
        scores = np.concatenate([refitted(only(some)).logits(points[held]) for some, held in folds])
        factor = fit_inverse_temperature(scores, labels[tested], RIDGE_INVERSE_TEMPERATURE)
        return brier_scores(calibrated(scores, factor), labels[tested])

    found, best = [*map(losses, candidates)], 0
    weights = 1 / np.sqrt(np.bincount(labels)[labels[tested]])  # Rare classes must be heard too.
    own = None if groups is None else groups[known[tested]]
    for place, each in enumerate(found):
        if is_clear_gain(found[best] - each, weights, own):
            best = place
    return best


def is_clear_gain(gains: np.ndarray, weights: np.ndarray, groups: np.ndarray | None) -> bool:
    """Whether the mean gain in the Brier score exceeds its standard error."""
    gain = np.average(gains, weights=weights)
    variance = np.average((gains - gain) ** 2, weights=weights) / effective_size(weights)
    if groups is not None:
        sums = np.bincount(renumbered(groups), weights * (gains - gain)) / weights.sum()
        variance = max(variance, sums @ sums * len(sums) / max(1, len(sums) - 1))
    return bool(gain > max(_NEGLIGIBLE_GAIN, np.sqrt(variance)))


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
