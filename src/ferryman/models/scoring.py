"""Predictions against the labels that the images came with."""

from collections import Counter

from ferryman.core.errors import listed
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of, with_classes_as_in
from ferryman.data.sources import Opened
from ferryman.models.predictors import Predictions
from ferryman.stats.intervals import wilson


class Scorer:
    """Labels that share no class with the classifier are taken to be about something else."""

    def __init__(self, data: Opened, classes: list[str]) -> None:
        data = with_classes_as_in(classes, data)
        named, names = classes_of(data), [*data.class_names, ""]
        self.active = bool(set(named) & set(classes))
        if named and not self.active:
            warn(
                f"The labels of {data.name} ({listed(named, 4)}) name none of the model's classes, "
                "so there is no accuracy."
            )
        self._name = data.name
        self._rest = zip(data.ids, (names[label] for label in data.labels), strict=True)
        self._outcomes: Counter[bool | None] = Counter()

    def true_labels(self, batch: Predictions) -> list[str]:
        """It also counts them. Batches come in order, but without unreadable images."""
        truth = [next(name for its, name in self._rest if its == each) for each in batch.ids]
        fitted = [False] * len(truth) if batch.fitted is None else batch.fitted
        triples = zip(truth, batch.labels, fitted, strict=True)
        self._outcomes.update(
            None if seen else true == said for true, said, seen in triples if true
        )
        return truth

    def accuracy(self) -> tuple[float | None, dict[str, float] | None, int]:
        """With its interval, and the number of labels that it rests on."""
        if fitted := self._outcomes[None]:
            warn(
                f"The model was fitted on {fitted:,} of the labelled images of {self._name}, so "
                "those do not count towards its accuracy."
            )
        if not (n := self._outcomes[True] + self._outcomes[False]):
            return None, None, 0
        low, high = wilson(share := self._outcomes[True] / n, n)
        return share, {"low": low, "high": high}, n
