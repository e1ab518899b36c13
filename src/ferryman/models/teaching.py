"""Which of the data that `fit` was given can teach what, and what that leaves unverified."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import UNLABELLED
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.classes import check_shared_classes, classes_of, on_classes
from ferryman.data.sources import Opened
from ferryman.models import fitting
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord

_FEWEST_TO_ADAPT_TO = 10


@dataclass(frozen=True)
class TrainingData:
    """`labelled` and `pool` are the target's. All labels are positions in `classes`."""

    classes: list[str]
    labelled: Embeddings
    pool: np.ndarray
    source: Embeddings | None

    @classmethod
    def of(
        cls, target: Embeddings, source: Embeddings | None, more: Embeddings | None, adapts: bool
    ) -> "TrainingData":
        teachers = [data for data in (target, source) if data is not None and classes_of(data)]
        classes = classes_of(*(teachers if adapts else teachers[:1]))
        if len(classes) < 2:
            raise FerrymanError(
                f"{teachers[0].name} has the single class {classes[0]!r}. Label another."
            )
        for data in teachers:
            check_varied(data.take(np.flatnonzero(data.labels != UNLABELLED)))
        whole = on_classes(target, classes)
        pool = whole.embeddings[whole.labels == UNLABELLED]
        return cls(
            classes,
            whole.take(np.flatnonzero(whole.labels != UNLABELLED)),
            pool if more is None else np.concatenate([pool, more.embeddings]),
            None if source is None else on_classes(source, classes),
        )

    @property
    def teacher(self) -> Embeddings:
        """The labelled images that cross-validation holds out."""
        return self.labelled if len(self.labelled) or self.source is None else self.source

    def fit(self, probe: str | None, seed: int, balanced: bool) -> fitting.Fitted:
        found = self._fit(probe, seed, balanced)
        if found.validation:
            found.validation.warn_of_duplicates(self.teacher)
            found.validation.warn_of_missed_classes(self.classes, balanced)
        return found

    def record(self, found: fitting.Fitted) -> TrainingRecord:
        points, held_out = self.teacher.embeddings, found.held_out(len(self.teacher))
        if found.method == "adapted" and self.source is not None and len(self.labelled):
            points = np.concatenate([points, self.source.embeddings])
            held_out = np.append(held_out, np.full(len(self.source), NOT_HELD_OUT))
        return TrainingRecord.of(points, held_out)

    def _fit(self, probe: str | None, seed: int, balanced: bool) -> fitting.Fitted:
        labelled, source, pool = self.labelled, self.source, self.pool
        if source is not None and not len(labelled):
            if probe or len(pool) < _FEWEST_TO_ADAPT_TO or len(source) == len(self.classes):
                warn("The classifier is fitted on the source alone: unadapted, and unverified.")
                return fitting.from_probe(probe or "linear", source, seed, balanced)
            found = fitting.from_source(source, pool, seed, balanced)
            warn(
                "The target has no labels, so the adaptation and its confidence are unverified. "
                "Label a few images with `ferryman select`, and fit again."
            )
            if found.adapted and found.adapted.unrelated:
                warn(
                    f"The target {found.adapted.unrelated} unrelated to the source's classes, or "
                    "changed beyond recognition. Look at its images."
                )
            return found
        if probe:
            if source is not None or len(pool):
                warn(f"--probe {probe} learns from the target's labelled images alone.")
            found = fitting.from_probe(probe, labelled, seed, balanced)
        else:
            found = fitting.from_labels(labelled, source, pool, seed, balanced)
        if not found.validated:
            warn(
                "No class has two labelled images that differ, so the classifier and its "
                "confidence are unverified."
            )
        elif source is not None and not probe and found.method != "adapted":
            warn(f"The source did not help in cross-validation, so {found.method} is used.")
        return found


def check_classes(target: Opened, source: Opened | None) -> None:
    named = classes_of(target)
    if source is None:
        if not named:
            raise FerrymanError(
                f"{target.name} has no labels. Pass --labels, which `ferryman select` can start "
                "for you, or a labelled --source to adapt from."
            )
        return check_shared_classes(target)
    check_shared_classes(source, target, otherwise=", or leave out --source")
    known = classes_of(source)
    if new := [name for name in named if name not in known]:
        warn(f"The source lacks {listed(new)}, learnt from the target alone.")
    if named and (unseen := [name for name in known if name not in named]):
        warn(f"The target has no label of {listed(unseen)}, which only the source can teach.")
