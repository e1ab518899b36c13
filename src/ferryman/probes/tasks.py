"""Score probes, once on everything or over many drawn tasks: μ-5 and AVG-k."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ferryman.core.embeddings import Embeddings
from ferryman.probes.base import Probe
from ferryman.probes.knn import KNNClassifier
from ferryman.probes.linear import LinearProbe
from ferryman.probes.means import AugmentedMeanClassifier, MeanClassifier, NearestMeanClassifier
from ferryman.stats.intervals import wilson
from ferryman.stats.vectors import row_keys, rows_by_class

PROBES: dict[str, type[Probe]] = {
    "mean": MeanClassifier,
    "nearest-mean": NearestMeanClassifier,
    "augmented-mean": AugmentedMeanClassifier,
    "knn": KNNClassifier,
    "linear": LinearProbe,
}
Task = tuple[np.ndarray, np.ndarray]  # Training rows and test rows.


@dataclass(frozen=True)
class Score:
    """`low` to `high` is a 95% interval. `sd` is the spread between draws, if there are any."""

    accuracy: float
    low: float
    high: float
    sd: float | None = None


def fitted(name: str, train: Embeddings, seed: int = 0) -> Probe:
    if name == "augmented-mean":
        return AugmentedMeanClassifier().fit(train.embeddings, train.labels, train.views)
    probe = LinearProbe(random_state=seed) if name == "linear" else PROBES[name]()
    return probe.fit(train.embeddings, train.labels)


def draw_tasks(
    train: Embeddings, test: Embeddings, shots: int | None, ways: int | None, draws: int, seed: int
) -> Iterator[Task]:
    """Both sides share one list of classes. A drawn image is left out of its task's test."""
    rng = np.random.default_rng(seed)
    groups = [rows for rows in rows_by_class(train.labels, len(train.class_names)) if len(rows)]
    groups.sort(key=lambda rows: rows[0])  # So that renaming classes changes no draw.
    train_keys, test_keys = row_keys(train.embeddings), row_keys(test.embeddings)
    for _ in range(draws):
        chosen = [groups[i] for i in rng.choice(len(groups), ways, False)] if ways else groups
        rows = np.concatenate([rng.permutation(group)[:shots] for group in chosen])
        tested = np.isin(test.labels, train.labels[rows]) if ways else np.ones(len(test), bool)
        if shots and (unseen := tested & ~np.isin(test_keys, train_keys[rows])).any():
            tested = unseen
        if tested.any():
            yield rows, np.flatnonzero(tested)


def cross_validated(name: str, data: Embeddings, folds: list[Task], seed: int) -> Score:
    """Each row is tested once, so the interval is that of a share of the rows."""
    right = np.concatenate(
        [
            fitted(name, data.take(rows), seed).predict(data.embeddings[held]) == data.labels[held]
            for rows, held in folds
        ]
    )
    return Score(float(right.mean()), *wilson(float(right.mean()), len(right)))


def score(name: str, train: Embeddings, test: Embeddings, tasks: list[Task], seed: int) -> Score:
    """The interval covers both the choice of test images and, with several, the choice of tasks."""
    accuracies = [
        fitted(name, train.take(rows), seed).score(test.embeddings[tested], test.labels[tested])
        for rows, tested in tasks
    ]
    mean = float(np.mean(accuracies))
    low, high = wilson(mean, len(np.unique(np.concatenate([tested for _, tested in tasks]))))
    if len(tasks) == 1:
        return Score(mean, low, high)
    sd = float(np.std(accuracies, ddof=1))
    half = stdtrit(len(tasks) - 1, 0.975) * sd / np.sqrt(len(tasks))
    low, high = mean - np.hypot(mean - low, half), mean + np.hypot(high - mean, half)
    return Score(mean, max(0.0, float(low)), min(1.0, float(high)), sd)
