"""What cross-validation says of a classifier, with near duplicates counted once."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import listed
from ferryman.core.warnings import warn
from ferryman.stats.duplicates import MOSTLY_DISTINCT, duplicate_groups, effective_size
from ferryman.stats.intervals import wilson

_LOW_RECALL, _FAR_BELOW = 0.5, 0.25
_FEWEST_TO_JUDGE = 5
_RARE = 0.5  # Of an equal share.


@dataclass(frozen=True)
class Validation:
    """The held-out `rows` of the labelled images. `weights` say how much each counts."""

    rows: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray

    @property
    def accuracy(self) -> float:
        return float(np.average(self.predicted == self.truth, weights=self.weights))

    def interval(self, embeddings: np.ndarray) -> tuple[float, float]:
        groups = duplicate_groups(embeddings[self.rows], self.truth)
        return wilson(self.accuracy, effective_size(np.bincount(groups, self.weights)))

    def recall(self, classes: list[str]) -> dict[str, float]:
        counts, right = (
            np.bincount(self.truth),
            np.bincount(self.truth, self.predicted == self.truth),
        )
        return {classes[c]: float(right[c] / counts[c]) for c in np.flatnonzero(counts)}

    def warn_of_duplicates(self, labelled: Embeddings) -> None:
        n = len(self.rows)
        distinct = len(np.unique(duplicate_groups(labelled.embeddings[self.rows], self.truth)))
        if distinct < MOSTLY_DISTINCT * n:
            warn(
                f"{n:,} labelled images of {labelled.name} are near duplicates of just "
                f"{distinct:,}, so each group was held out as one. Varied images teach more."
            )

    def warn_of_missed_classes(self, classes: list[str], balanced: bool) -> None:
        counts, recall = np.bincount(self.truth), self.recall(classes)
        rare = counts < _RARE * counts[counts > 0].mean()
        missed = [
            label
            for label in np.flatnonzero(counts >= np.where(rare, 2, _FEWEST_TO_JUDGE))
            if recall[classes[label]] < self.accuracy - _FAR_BELOW
            and (rare[label] or recall[classes[label]] < _LOW_RECALL)
        ]
        if not missed:
            return
        missed.sort(key=lambda label: recall[classes[label]])
        remedy = "Label more of those."
        if rare[missed].any() and not balanced:
            remedy = "If rare classes matter as much as common ones, pass --balanced."
        figures = ", ".join(f"{recall[classes[label]]:.0%}" for label in missed[:5])
        warn(
            f"Accuracy is {self.accuracy:.0%}, but the recall of "
            f"{listed([classes[label] for label in missed], 5)} is only {figures}. {remedy}"
        )


def class_weights(labels: np.ndarray, balanced: bool) -> np.ndarray:
    return 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
