"""What a classifier's source looks like: fitted once, storable, and applied to any target.

`audit` applies a reference to its targets, and `monitor` to its batches, both through `assess`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.groups import usable_codes
from ferryman.core.labels import natural_order, relabel
from ferryman.core.warnings import warn
from ferryman.data.classes import check_shared_classes, classes_of
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift import latent
from ferryman.drift.assessment import Assessment, Target
from ferryman.drift.camera_faults import Appearance
from ferryman.drift.estimator import Estimator
from ferryman.drift.image_statistics import ImageStatistics, measure_images
from ferryman.drift.judge import Judge, JudgedAssessment, features_of
from ferryman.drift.performance import FEWEST, ClassScores, Source, SourcePredictions
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.stats.folds import stratified_folds
from ferryman.stats.vectors import nearest_mean, normalised
from ferryman.theory.points import LabelledPoints

_SUSPICIOUS_GAP = 0.25
_SETTINGS = "name", "names", "uses_logits", "normalize", "latent", "seed"


class Reference:
    """The audited classifier is the one whose logits the data carry, or else the nearest mean.

    A source without labels is `latent`, and its classes are then `n_clusters` clusters. `record`
    says which images the classifier was fitted on. With the source's `images`, camera faults can be
    named. `estimator` is None if the source is too small to learn from.

    The attributes that are declared below are stored. `source` exists only after fitting.
    """

    name: str
    names: list[str]
    uses_logits: bool
    normalize: bool
    latent: bool
    seed: int
    classes: np.ndarray  # The positions in `names` of those that have images, and their means.
    means: np.ndarray
    estimator: Estimator | None

    def __init__(
        self,
        source: Embeddings,
        images: ImageSet | None = None,
        *,
        uses_logits: bool,
        normalize: bool = True,
        n_clusters: int | None = None,
        seed: int = 0,
        record: TrainingRecord | None = None,
    ) -> None:
        self.name, self.uses_logits, self.normalize = source.name, uses_logits, normalize
        self.names, self.seed = natural_order(self._names_in(source)), seed
        points = points_of(source, normalize)
        labels = relabel(source.labels, source.class_names, self.names)
        self.latent = bool((labels < 0).all())
        if self.latent:
            count = n_clusters or latent.likely_count(points, seed)
            labels = len(self.names) + latent.clustered(points, count, seed).labels
            self.names += [f"cluster {number + 1}" for number in range(count)]
        side, model = LabelledPoints(points, labels, len(self.names)), None
        self.classes, self.means = side.classes, side.means[side.classes]
        labels, groups = np.searchsorted(side.classes, labels), usable_codes(source.samples.groups)
        if len(side) >= FEWEST and side.counts.max() >= 2 and len(side.classes) >= 2:
            model = SourceModel(points, labels, seed, groups)
        predictions = None
        if not self.latent and not uses_logits:
            predictions = _nearest_mean_predictions(side, model, groups)
        elif not self.latent and source.logits is not None:
            check_predicts_any(source, [self.names[label] for label in side.classes], self.name)
            predictions = _own_predictions(source, self.names, record)
        self.source, self.estimator = Source(source.samples, side, predictions), None
        if model:
            appearance = Appearance.of(images, labels) if images else None
            self.estimator = Estimator.measure(model, side, predictions, groups, appearance, seed)

    def assess(
        self,
        data: Embeddings,
        images: ImageSet | ImageStatistics | None = None,
        judge: Judge | None = None,
    ) -> Assessment | None:
        """All that can be said of `data` without its labels, unless the source is too small."""
        if (estimator := self.estimator) is None:
            return None
        if not isinstance(images, ImageSet):
            return Assessment(estimator, self.place(data), images)
        usual = estimator.appearance
        given = estimator, self.place(data), measure_images(images, usual.side) if usual else None
        if judge is None:
            return Assessment(*given)
        return JudgedAssessment(*given, judge, features_of(images, judge.embedder))

    def place(self, data: Embeddings) -> Target:
        """`data` in the reference's space, with its classes numbered as the reference's are."""
        names = [*self.names, *natural_order(self._names_in(data) - set(self.names))]
        labels = relabel(data.labels, data.class_names, names)
        side = LabelledPoints(points_of(data, self.normalize), labels, len(names))
        scores = None
        if self.uses_logits and data.logits is not None:
            if not self.latent:
                check_predicts_any(data, [names[label] for label in self.classes], self.name)
            scores = ClassScores.from_logits(data, names)
        elif not self.uses_logits and not self.latent:
            scores = ClassScores.from_means(self.means, side.points, len(names))
        return Target(data.name, data.samples, names, side, scores)

    def warn_of_flaws(self, classifier: str | None) -> None:
        """Warn of a flawed source, and of a named `classifier` that seems to be set up wrongly."""
        if self.latent:
            return
        if self.estimator and (rate := self.estimator.model.wrong_label_rate):
            warn(
                f"About {rate:.0%} of the labels of {self.name} look wrong, so the accuracy that "
                "is measured there is too low. The label-free estimate allows for this."
            )
        if self.estimator and (fraction := self.estimator.model.duplicate_fraction):
            warn(
                f"{fraction:.0%} of the images of {self.name} are near duplicates of others in it. "
                "Each group of near duplicates counts as one image."
            )
        if (groups := self.source.samples.groups) and groups.grouping.too_few:
            warn(
                f"{self.name} has only {groups.grouping}, so it cannot show how groups differ. "
                "Its accuracy is that within them, and any new group may look like a shift."
            )
        side, predictions = self.source.side, self.source.predictions
        if classifier is None or predictions is None:
            return
        first = predictions.scores.of_rows(np.arange(1))[0]
        if lacking := [self.names[c] for c in side.classes if first[c] == -np.inf]:
            warn(f"{classifier} never predicts {listed(lacking)}, so those images count as errors.")
        own = side.accuracy(predictions.scores.predicted)
        possible = side.accuracy(ClassScores.from_own_means(side).predicted)
        if own < possible - _SUSPICIOUS_GAP:
            warn(
                f"{classifier} gets {own:.0%} of {self.name} right, whereas the nearest class mean "
                f"gets {possible:.0%}. Check the order of its classes, and its preprocessing."
            )

    def _names_in(self, data: Embeddings) -> set[str]:
        return {*classes_of(data), *(data.logit_names if self.uses_logits else [])}

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A JSON document and named arrays, from which `from_stored` rebuilds the reference."""
        stated, arrays = self.estimator.to_stored() if self.estimator else (None, {})
        document = {key: getattr(self, key) for key in _SETTINGS} | {"appearance": stated}
        return document, arrays | {"source.classes": self.classes, "source.means": self.means}

    @classmethod
    def from_stored(cls, document: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Reference":
        reference = cls.__new__(cls)
        vars(reference).update({key: document[key] for key in _SETTINGS})
        reference.classes, reference.means = arrays["source.classes"], arrays["source.means"]
        reference.estimator = Estimator.from_stored(
            document["appearance"], arrays, reference.classes, reference.seed
        )
        return reference


def _nearest_mean_predictions(
    side: LabelledPoints, model: SourceModel | None, groups: np.ndarray | None
) -> SourcePredictions:
    """Each image is left out of its class's mean together with its group or its near duplicates."""
    scores = ClassScores.from_own_means(side)
    if groups is not None and (
        folds := stratified_folds(side.labels, 5, np.random.default_rng(0), groups=groups)
    ):
        predicted = np.full(len(side), -1)
        for train, held in folds:
            rest = LabelledPoints(side.points[train], side.labels[train], side.n_classes)
            nearest = nearest_mean(rest.means[rest.classes])(side.points[held]).argmax(axis=1)
            predicted[held] = rest.classes[nearest]
        return SourcePredictions(scores, predicted, held_out=True, recalled=True)
    if model is None or not model.duplicate_fraction:
        return SourcePredictions(scores, scores.predicted, held_out=True)
    rows, predicted = model.distinct, np.full(len(side), -1)
    distinct = LabelledPoints(side.points[rows], side.labels[rows], side.n_classes)
    predicted[rows] = ClassScores.from_own_means(distinct).predicted
    return SourcePredictions(scores, predicted, held_out=True)


def _own_predictions(
    source: Embeddings, names: list[str], record: TrainingRecord | None
) -> SourcePredictions:
    """An image that the model was fitted on gets its prediction from cross-validation."""
    scores = ClassScores.from_logits(source, names)
    if record is None:
        return SourcePredictions(scores, scores.predicted, held_out=False)
    recalled = record.recall(source.embeddings)
    if not (seen := recalled != UNSEEN).any():
        return SourcePredictions(scores, scores.predicted, held_out=True)
    predicted = scores.predicted.copy()
    predicted[seen] = relabel(recalled[seen], source.logit_names, names)
    if (predicted >= 0).sum() < min(FEWEST, len(source)):
        warn(
            f"The model was fitted on {seen.sum():,} of the images of {source.name}, so its "
            "accuracy there is too high. Use other images as the source."
        )
        return SourcePredictions(scores, scores.predicted, held_out=False)
    return SourcePredictions(scores, predicted, held_out=True, recalled=True)


def points_of(data: Embeddings, normalize: bool) -> np.ndarray:
    if not normalize:
        return data.embeddings
    if len(empty := np.flatnonzero(~data.embeddings.any(axis=1))):
        raise FerrymanError(
            f"{data.name} has {counted(len(empty), 'embedding')} of all zeros, which cannot be "
            f"normalised. The first is {data.ids[empty[0]]!r}. Remove all such embeddings, or "
            "pass --no-normalize."
        )
    return normalised(data.embeddings)


def check_predicts_any(data: Embeddings, classes: list[str], owner: str) -> None:
    if not set(data.logit_names) & set(classes):
        raise FerrymanError(
            f"The classifier's classes ({listed(data.logit_names, 4)}) are not those of "
            f"{owner}. Classes are matched by name, so spell them alike or give --classes."
        )


def check_classes(source: ImagesOrEmbeddings, *targets: ImagesOrEmbeddings) -> None:
    known = classes_of(source)
    if len(known) == 1:
        raise FerrymanError(
            f"{source.name} has the single class {known[0]!r}. Give images of at least two classes."
        )
    check_shared_classes(source, *targets, otherwise=", or drop the labels")
    counts = np.bincount(source.labels[source.labels >= 0])
    if single := [source.class_names[label] for label in np.flatnonzero(counts == 1)]:
        warn(
            f"{source.name} has only a single image of {listed(single)}, so the figures for such a "
            "class are unreliable."
        )


def files_have_logits(source: Embeddings, *targets: Embeddings) -> bool:
    """Whether the logits that came with the embeddings can be audited."""
    usable = all(data.logits is not None for data in targets)
    if not usable and any(data.logits is not None for data in (source, *targets)):
        warn("Not every target has logits, so the logits are not audited.")
    elif usable and source.logits is None:
        warn(f"{source.name} has no logits, so the classifier's accuracy there is unknown.")
    return usable
