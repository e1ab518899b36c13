"""Score probes on a test set, by cross-validation, or over many drawn few-shot tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ferryman.classifiers.base import Classifier, Labelled
from ferryman.classifiers.probes import fit_probe
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.progress import progress
from ferryman.stats.intervals import Proportion, mean_interval
from ferryman.stats.vectors import row_keys, rows_by_class

Task = tuple[np.ndarray, np.ndarray]  # Training rows and test rows.
_FOLDS = 5


@dataclass(frozen=True)
class Score:
    """`low` to `high` is a 95% interval. `sd` is the spread between draws, if there are any."""

    accuracy: float
    low: float
    high: float
    sd: float | None = None


def _fitted(name: str, train: Embeddings, seed: int) -> Classifier:
    return fit_probe(name, Labelled.of(train), train.views, seed)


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
    """Each row is tested once, so the interval is that of a proportion of the rows or groups."""
    right = np.concatenate(
        [
            _fitted(name, data.take(rows), seed).predict(data.embeddings[held]) == data.labels[held]
            for rows, held in folds
        ]
    )
    tested = Labelled.of(data).take(np.concatenate([held for _, held in folds]))
    return Score(float(right.mean()), *Proportion.of(right, groups=tested.groups).interval())


def score(name: str, train: Embeddings, test: Embeddings, tasks: list[Task], seed: int) -> Score:
    """The interval covers both the choice of test images and, with several, the choice of tasks."""
    accuracies, tested = [], np.concatenate([rows for _, rows in tasks])
    right = np.zeros(len(test))
    for rows, held in tasks:
        correct = (
            _fitted(name, train.take(rows), seed).predict(test.embeddings[held])
            == test.labels[held]
        )
        accuracies.append(correct.mean())
        right[held] += correct
    mean, (rows, times) = float(np.mean(accuracies)), np.unique(tested, return_counts=True)
    groups = Labelled.of(test).take(rows).groups
    found = Proportion.of(right[rows] / times, groups=groups)
    if test is train and groups is not None:  # The tasks' tests then differ in size.
        mean = found.value
    low, high = replace(found, value=mean).interval()
    if len(tasks) == 1:
        return Score(mean, low, high)
    sd = float(np.std(accuracies, ddof=1))
    half = mean_interval(np.array(accuracies))[1] - mean
    low, high = mean - np.hypot(mean - low, half), mean + np.hypot(high - mean, half)
    return Score(mean, max(0.0, float(low)), min(1.0, float(high)), sd)


@dataclass(frozen=True)
class Protocol:
    """How the probes are scored. The same seed gives every encoder the same tasks."""

    probes: list[str]
    shots: int | None
    ways: int | None
    draws: int
    seed: int

    def scores(self, train: Embeddings, test: Embeddings | None) -> tuple[dict[str, Score], int]:
        """The scores and the number of tasks. Without `test`, a task is tested on other rows."""
        tasks, results = self._tasks(train, test), {}
        with progress("Probing", len(self.probes)) as report:
            for done, name in enumerate(self.probes):
                report(done, name)
                if test is None and not (self.shots or self.ways):
                    results[name] = cross_validated(name, train, tasks, self.seed)
                else:
                    results[name] = score(name, train, test or train, tasks, self.seed)
        return results, len(tasks)

    def _tasks(self, train: Embeddings, test: Embeddings | None) -> list[Task]:
        if test is None and self.ways and not self.shots:
            raise FerrymanError(
                "Without a TEST set, --ways would leave no images to test on. Add --shots."
            )
        if self.shots and test is None and usable_codes(train.samples.groups) is not None:
            tasks = list(self._tasks_across_groups(train))
        elif self.shots or self.ways:
            tasks = list(
                draw_tasks(train, test or train, self.shots, self.ways, self.draws, self.seed)
            )
            if test is None:  # A task that drew every image would be tested on its own.
                tasks = [(rows, held) for rows, held in tasks if not np.isin(held, rows).any()]
        elif test is None:
            rng = np.random.default_rng(self.seed)
            tasks = Labelled.of(train).folds(_FOLDS, rng)
        else:
            tasks = [(np.arange(len(train)), np.arange(len(test)))]
        if tasks:
            return tasks
        if test is None:
            raise FerrymanError(
                f"{train.name} has too few labels to hold any out. Label more images of each "
                "class, lower --shots, or pass a TEST set."
            )
        raise FerrymanError(f"No drawn task has an image in {test.name}. Raise --ways.")

    def _tasks_across_groups(self, data: Embeddings) -> Iterator[Task]:
        """Each task is drawn from the training rows of a fold, and tested on the fold's groups."""
        folds = Labelled.of(data).folds(_FOLDS, np.random.default_rng(self.seed))
        for number, (train, held) in enumerate(folds):
            draws = len(range(number, max(self.draws, len(folds)), len(folds)))
            ways = self.ways and min(self.ways, len(np.unique(data.labels[train])))
            sides = data.take(train), data.take(held)
            for rows, tested in draw_tasks(*sides, self.shots, ways, draws, self.seed + number):
                yield train[rows], held[tested]
