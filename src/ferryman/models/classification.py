"""The task of one class per image: how its targets are checked, fitted and validated."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.few_labels import FewLabelClassifier, Validation
from ferryman.classifiers.label_noise import Suspect, review_labels
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.classes import check_shared_classes, classes_of, on_classes
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.models.model import Model
from ferryman.models.stored import model_meta
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.duplicates import MOSTLY_DISTINCT, duplicate_groups, effective_size
from ferryman.stats.intervals import wilson

_LOW_RECALL, _FAR_BELOW = 0.5, 0.25
_FEWEST_FOR_A_RECALL = 5
_RARE = 0.5  # Times the mean size of a class.


@dataclass(frozen=True)
class TrainingData:
    """What `fit` learns from. `unlabelled` are further images of the target."""

    target: Embeddings
    source: Embeddings | None = None
    unlabelled: Embeddings | None = None

    @property
    def sets(self) -> list[Embeddings]:
        return [data for data in (self.target, self.source, self.unlabelled) if data is not None]


@dataclass(frozen=True)
class Fit:
    """A model, with what cross-validation on the target's labels found out about it."""

    model: Model
    n_labelled: int
    n_unlabelled: int
    cross_validation: dict[str, float]
    suspects: list[Suspect]
    interval: dict[str, float] | None
    recall: dict[str, float]


def check_classes(target: ImagesOrEmbeddings, source: ImagesOrEmbeddings | None) -> None:
    """Refuse what cannot be fitted, before any image is embedded."""
    named = classes_of(target)
    if source is None:
        if not named:
            raise FerrymanError(
                f"{target.name} has no labels. Pass a label file as --labels (`ferryman label` and "
                "`ferryman select` help to make one), or pass labelled images as --source."
            )
        return
    check_shared_classes(source, target, otherwise=", or leave out --source")
    known = classes_of(source)
    if new := [name for name in named if name not in known]:
        warn(f"The source lacks {listed(new)}, which is therefore learnt from the target alone.")
    if named and (unseen := [name for name in known if name not in named]):
        warn(f"The target has no label of {listed(unseen)}, which only the source supplies.")


def fit_model(name: str, data: TrainingData, classifier: FewLabelClassifier) -> Fit:
    classes = _classes(data, adapts=classifier.probe is None)
    target = on_classes(data.target, classes)
    source = data.source and on_classes(data.source, classes)
    labelled = target.take(np.flatnonzero(target.samples.targets.known))
    n_unlabelled = len(target) - len(labelled) + len(data.unlabelled or ())
    # A probe learns from one set alone: the target's labelled images, or else the source.
    held_out_from = labelled if len(labelled) or source is None else source
    if classifier.probe:
        classifier.fit(held_out_from.embeddings, held_out_from.labels, views=held_out_from.views)
    else:
        points, labels = target.embeddings, target.labels
        if data.unlabelled:
            points = np.concatenate([points, data.unlabelled.embeddings])
            labels = np.pad(labels, (0, len(data.unlabelled)), constant_values=-1)
        classifier.fit(points, labels, (source.embeddings, source.labels) if source else None)
    _warn_of_method(classifier, len(labelled), n_unlabelled, source is not None)
    record = _record(classifier, held_out_from, source if len(labelled) else None)
    function, meta = classifier.function_, model_meta(*data.sets)
    model = Model(name, classes, classifier.method_, function, classifier.detector_, meta, record)
    interval, recall = None, {}
    if validation := classifier.validation_:
        interval, recall = _interval(validation, held_out_from), _recall(validation, classes)
        _warn_of_missed_classes(validation, classes, recall, classifier.balanced)
    scores, suspects = classifier.cv_scores_, review_labels(held_out_from)
    if not len(labelled):  # The source's figures say nothing about the target.
        scores, interval, recall = {}, None, {}
    return Fit(model, len(labelled), n_unlabelled, scores, suspects, interval, recall)


def _classes(data: TrainingData, adapts: bool) -> list[str]:
    labelled = [each for each in (data.target, data.source) if each and classes_of(each)]
    classes = classes_of(*(labelled if adapts else labelled[:1]))
    if len(classes) < 2:
        raise FerrymanError(
            f"{labelled[0].name} has the single class {classes[0]!r}, and a classifier needs at "
            "least two. Label images of another class."
        )
    for each in labelled:
        check_varied(each.take(np.flatnonzero(each.samples.targets.known)))
    return classes


def _record(
    classifier: FewLabelClassifier, labelled: Embeddings, source: Embeddings | None
) -> TrainingRecord:
    points = labelled.embeddings
    if source is not None and classifier.method_ == "adapted":
        points = np.concatenate([points, source.embeddings])
    held_out = np.full(len(points), NOT_HELD_OUT)
    if validation := classifier.validation_:
        held_out[validation.rows] = validation.predicted
    return TrainingRecord.of(points, held_out)


def _warn_of_method(
    classifier: FewLabelClassifier, n_labelled: int, n_unlabelled: int, has_source: bool
) -> None:
    method = classifier.method_
    if not n_labelled and method != "adapted":
        warn(
            "The classifier is fitted on the source alone. It is not adapted to the target, and "
            "its accuracy there is unverified."
        )
    elif not n_labelled:
        warn(
            "The target has no labels, so the adapted classifier and its confidence are "
            "unverified. Label a few images with `ferryman label`, and fit again."
        )
        if classifier.unrelated_:
            warn(
                f"The target {classifier.unrelated_} unrelated to the source's classes, or "
                "changed beyond recognition. Look at its images."
            )
    elif classifier.probe and (has_source or n_unlabelled):
        warn(f"--probe {method} learns from the target's labelled images alone.")
    elif has_source and classifier.cv_scores_ and method != "adapted":
        warn(f"The source did not help in cross-validation, so the method {method!r} is used.")
    if n_labelled and not classifier.cv_scores_:
        warn(
            "No class has two different labelled images, so nothing could be cross-validated. The "
            "classifier and its confidence are unverified."
        )


def _interval(validation: Validation, labelled: Embeddings) -> dict[str, float]:
    """A group of near duplicates counts as one image."""
    groups = duplicate_groups(labelled.embeddings[validation.rows], validation.truth)
    if (distinct := len(np.unique(groups))) < MOSTLY_DISTINCT * len(groups):
        warn(
            f"The {len(groups):,} labelled images of {labelled.name} include only {distinct:,} "
            "distinct ones; the others are near duplicates. Cross-validation counts each group "
            "once. More varied images would give a better model."
        )
    low, high = wilson(validation.accuracy, effective_size(np.bincount(groups, validation.weights)))
    return {"low": low, "high": high}


def _recall(validation: Validation, classes: list[str]) -> dict[str, float]:
    counts = np.bincount(validation.truth)
    right = np.bincount(validation.truth, validation.predicted == validation.truth)
    return {classes[c]: float(right[c] / counts[c]) for c in np.flatnonzero(counts)}


def _warn_of_missed_classes(
    validation: Validation, classes: list[str], recall: dict[str, float], balanced: bool
) -> None:
    counts = np.bincount(validation.truth)
    rare = counts < _RARE * counts[counts > 0].mean()
    missed = [
        label
        for label in np.flatnonzero(counts >= np.where(rare, 2, _FEWEST_FOR_A_RECALL))
        if recall[classes[label]] < validation.accuracy - _FAR_BELOW
        and (rare[label] or recall[classes[label]] < _LOW_RECALL)
    ]
    if not missed:
        return
    missed.sort(key=lambda label: recall[classes[label]])
    remedy = "Label more images of the weak classes."
    if rare[missed].any() and not balanced:
        remedy = "If rare classes matter as much as common ones, pass --balanced."
    figures = ", ".join(f"{recall[classes[label]]:.0%}" for label in missed[:5])
    warn(
        f"The accuracy is {validation.accuracy:.0%}, but the recall of "
        f"{listed([classes[label] for label in missed], 5)} is only {figures}. {remedy}"
    )
