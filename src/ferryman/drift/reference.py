"""All that an audit learns from its source. It is fitted once, and serves any number of targets."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import natural_order, relabel
from ferryman.core.warnings import warn
from ferryman.data.classes import check_shared_classes, classes_of
from ferryman.data.sources import Opened
from ferryman.drift import latent
from ferryman.drift.answers import Answers
from ferryman.drift.findings import SourceAudit
from ferryman.drift.held_out import Judged, without_duplicates, without_training_images
from ferryman.drift.label_free import FEWEST_TO_ESTIMATE, LabelFreeEstimator
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.vectors import normalised
from ferryman.theory.figures import LossFigures
from ferryman.theory.geometry import SourceGeometry, source_geometry
from ferryman.theory.loss_bounds import source_losses
from ferryman.theory.side import Side

_SUSPICIOUS_GAP = 0.25


@dataclass(frozen=True)
class Target:
    """A target beside the source. Its `names` are the reference's, and then its own new ones.

    `side.labels` may be -1. `answers` are the audited classifier's, if there is one.
    """

    name: str
    ids: list[str]
    names: list[str]
    source: Side
    side: Side
    answers: Answers | None


class Reference:
    """The audited classifier is the one whose logits the data carry, or else the nearest mean.

    A source without labels is `latent`: its classes are then `n_clusters` clusters. `record` tells
    which images the classifier was fitted on.
    """

    def __init__(
        self,
        source: Embeddings,
        *,
        uses_logits: bool,
        normalize: bool = True,
        n_clusters: int | None = None,
        negatives: int = 2,
        seed: int = 0,
        record: TrainingRecord | None = None,
    ) -> None:
        self.name, self.negatives, self.seed = source.name, negatives, seed
        self._uses_logits, self._normalize = uses_logits, normalize
        self.names = natural_order({*classes_of(source), *self._columns(source)})
        points = points_of(source, normalize)
        labels = relabel(source.labels, source.class_names, self.names)
        self.latent = bool((labels < 0).all())
        if self.latent:
            count = n_clusters or latent.likely_count(points, seed)
            labels = len(self.names) + latent.clustered(points, count, seed).labels
            self.names += [f"cluster {number + 1}" for number in range(count)]
        self.source = Side(points, labels, len(self.names))
        self.answers = self._answers(source, self.names, self.source, None)
        self.judged = None if self.latent else self._held_out(source, record)

    def place(self, data: Embeddings) -> Target:
        own = {*classes_of(data), *self._columns(data)}
        names = [*self.names, *natural_order(own - set(self.names))]
        source = self.source
        if len(names) > source.n_classes:
            source = replace(source, n_classes=len(names))
        labels = relabel(data.labels, data.class_names, names)
        side = Side(points_of(data, self._normalize), labels, len(names))
        answers = self._answers(data, names, source, side.points)
        return Target(data.name, data.ids, names, source, side, answers)

    @cached_property
    def geometry(self) -> SourceGeometry:
        return source_geometry(self.source, self.negatives)

    @cached_property
    def losses(self) -> dict[str, LossFigures]:
        return source_losses(self.source, self.geometry, self.negatives, self.seed)

    @cached_property
    def model(self) -> SourceModel | None:
        """None if the source is too small to learn from."""
        side = self.source
        if len(side) < FEWEST_TO_ESTIMATE or side.counts.max() < 2 or len(side.classes) < 2:
            return None
        return SourceModel(side.points, np.searchsorted(side.classes, side.labels), self.seed)

    @cached_property
    def estimator(self) -> LabelFreeEstimator | None:
        if self.model is None:
            return None
        return LabelFreeEstimator(self.model, self.source, self.judged, self.seed)

    def accuracy(self, rows: np.ndarray | slice = slice(None)) -> float | None:
        """The audited classifier's on the source, held out as far as that is possible."""
        if self.judged is None or not (counted := self.judged.predicted[rows] >= 0).any():
            return None
        return float((self.judged.predicted == self.source.labels)[rows][counted].mean())

    def summary(self) -> SourceAudit:
        side = self.source
        counts = {self.names[label]: int(side.counts[label]) for label in side.classes}
        made_up = "kmeans" if self.latent else None
        return SourceAudit(self.name, len(side), counts, made_up, self.accuracy())

    def warn_of_flaws(self) -> None:
        if self.latent or self.model is None:
            return
        if self.model.wrong_share:
            warn(
                f"About {self.model.wrong_share:.0%} of the labels of {self.name} look wrong, so "
                "the accuracy measured there is too low. The estimate allows for it."
            )
        if self.model.duplicate_share:
            warn(
                f"{self.model.duplicate_share:.0%} of {self.name} are near duplicates of other "
                "images there. Each group of them counts as one image."
            )

    def warn_if_misread(self, classifier: str) -> None:
        """A head that does far worse than its features allow has probably been set up wrongly."""
        if self.latent or self.answers is None:
            return
        own, first = self.source.accuracy(self.answers.predicted), self.answers.scores(np.arange(1))
        if lacking := [self.names[c] for c in self.source.classes if first[0, c] == -np.inf]:
            warn(f"{classifier} never predicts {listed(lacking)}, so those images count as errors.")
        possible = self.source.accuracy(Answers.from_nearest_mean(self.source).predicted)
        if own < possible - _SUSPICIOUS_GAP:
            warn(
                f"{classifier} gets {own:.0%} of {self.name} right, where the nearest class mean "
                f"gets {possible:.0%}. Check the order of its classes, and its preprocessing."
            )

    def _columns(self, data: Embeddings) -> list[str]:
        return data.logit_names if self._uses_logits else []

    def _answers(
        self, data: Embeddings, names: list[str], source: Side, points: np.ndarray | None
    ) -> Answers | None:
        if not self._uses_logits:
            return None if self.latent else Answers.from_nearest_mean(source, points)
        if data.logits is None:
            return None
        if not self.latent:
            check_predicts_any(data, [names[label] for label in source.classes], self.name)
        return Answers.from_logits(data, names)

    def _held_out(self, data: Embeddings, record: TrainingRecord | None) -> Judged | None:
        if self.answers is None:
            return None
        if not self._uses_logits:
            return without_duplicates(self.answers, self.source, self.model)
        return without_training_images(self.answers, data, self.names, record)


def check_predicts_any(data: Embeddings, classes: list[str], owner: str) -> None:
    if not set(data.logit_names) & set(classes):
        raise FerrymanError(
            f"The classifier's classes ({listed(data.logit_names, 4)}) are not those of "
            f"{owner}. Classes are matched by name: spell them alike, or give --classes."
        )


def points_of(data: Embeddings, normalize: bool) -> np.ndarray:
    if not normalize:
        return data.embeddings
    if len(empty := np.flatnonzero(~data.embeddings.any(axis=1))):
        raise FerrymanError(
            f"{data.name}: {len(empty):,} embeddings are all zeros, first {data.ids[empty[0]]!r}, "
            "and cannot be normalised. Remove them, or pass --no-normalize."
        )
    return normalised(data.embeddings)


def check_classes(source: Opened, *targets: Opened) -> None:
    known = classes_of(source)
    if len(known) == 1:
        raise FerrymanError(f"{source.name} has the single class {known[0]!r}. An audit needs two.")
    check_shared_classes(source, *targets, otherwise=", or drop the labels")
    counts = np.bincount(source.labels[source.labels >= 0])
    if single := [source.class_names[label] for label in np.flatnonzero(counts == 1)]:
        warn(f"{source.name} has a single image of {listed(single)}: those figures are noise.")


def files_have_logits(source: Embeddings, *targets: Embeddings) -> bool:
    """Whether the logits that came with the embeddings can be audited."""
    usable = all(data.logits is not None for data in targets)
    if not usable and any(data.logits is not None for data in (source, *targets)):
        warn("Not every target has logits, so the logits are not audited.")
    elif usable and source.logits is None:
        warn(f"{source.name} has no logits, so the classifier's accuracy there is null.")
    return usable
