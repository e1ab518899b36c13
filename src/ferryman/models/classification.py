"""The task of one class per image: how its targets are checked, fitted and validated."""

from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.classifiers.base import Labelled
from ferryman.classifiers.few_labels import FewLabelClassifier
from ferryman.classifiers.label_noise import Suspect, review_labels
from ferryman.classifiers.validation import Validation
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.groups import Grouping, usable_codes
from ferryman.core.labels import NoLabelsError
from ferryman.core.scratch import empty_array
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.classes import check_shared_classes, classes_of, on_classes
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.models.class_model import ClassModel
from ferryman.models.review import EVERYTHING, Review
from ferryman.models.stored import model_meta
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.duplicates import MOSTLY_DISTINCT, duplicate_groups, effective_size
from ferryman.stats.folds import sample_every_class
from ferryman.stats.intervals import wilson

_LOW_RECALL, _FAR_BELOW = 0.5, 0.25
_FEWEST_FOR_A_RECALL = 5
_MOST_LABELS, _FEWEST_KEPT = 100_000, 1_000  # The second is for each class.
_RARE = 0.5  # Times the mean size of a class.


@dataclass(frozen=True)
class TrainingData:
    """What `fit` learns from. `unlabelled` are further images of the target."""

    target: Embeddings
    source: Embeddings | None = None
    unlabelled: Embeddings | None = None

    def grouped(self, option: str) -> "TrainingData":
        """With the groups that `--groups` asks for. The input that has the labels decides."""
        if self.source and not classes_of(self.target):
            return replace(self, source=grouped(self.source, option))
        target = grouped(self.target, option)
        more, like = self.unlabelled, target.samples.groups
        return TrainingData(
            target, self.source, grouped(more, option, like) if more and like else more
        )

    @property
    def sets(self) -> list[Embeddings]:
        return [data for data in (self.target, self.source, self.unlabelled) if data is not None]


@dataclass(frozen=True)
class GroupAccuracy:
    """The accuracy on the `n` labelled images of a group while it was held out."""

    name: str
    n: int
    accuracy: float


@dataclass
class Fit:
    """A model, with what cross-validation on the target's labels found out about it."""

    model: ClassModel
    n_labelled: int
    n_unlabelled: int
    suspects: list[Suspect]
    groups: Grouping | None = None
    cross_validation: dict[str, float] = field(default_factory=dict)
    interval: dict[str, float] | None = None
    recall: dict[str, float] = field(default_factory=dict)
    by_group: list[GroupAccuracy] = field(default_factory=list)
    review: Review | None = None


def check_classes(target: ImagesOrEmbeddings, source: ImagesOrEmbeddings | None) -> None:
    """Refuse what cannot be fitted, before any image is embedded."""
    named = classes_of(target)
    if source is None:
        if not named:
            raise NoLabelsError(
                f"{target.name} has no labels. Pass a label file as --labels (`ferryman label` and "
                "`ferryman select` help to make one), or pass labelled images as --source. To "
                "find defects, with these images as the good ones, pass --normal good."
            )
        return
    check_shared_classes(source, target, otherwise=", or leave out --source")
    known = classes_of(source)
    if new := [name for name in named if name not in known]:
        warn(f"The source lacks {listed(new)}, which is therefore learnt from the target alone.")
    if named and (unseen := [name for name in known if name not in named]):
        warn(f"The target has no label of {listed(unseen)}, which only the source supplies.")


def fit_model(
    name: str, data: TrainingData, classifier: FewLabelClassifier, max_error: float | None = None
) -> Fit:
    if classifier.probe is None:
        seed, source = classifier.random_state, data.source
        data = replace(
            data, target=_thinned(data.target, seed), source=source and _thinned(source, seed)
        )
    classes = _classes(data, adapts=classifier.probe is None)
    target = on_classes(data.target, classes)
    source = data.source and on_classes(data.source, classes)
    labelled = target.take(np.flatnonzero(target.samples.targets.known))
    n_unlabelled = len(target) - len(labelled) + len(data.unlabelled or ())
    # A probe learns from one set alone: the target's labelled images, or else the source.
    held_out_from = labelled if len(labelled) or source is None else source
    groups, width = held_out_from.samples.groups, target.unrefined.width
    if classifier.probe:
        own = Labelled.of(held_out_from)
        classifier.fit(own.points, own.labels, None, held_out_from.views, own.groups, width)
    else:
        own = _with_unlabelled(target, data.unlabelled)
        others = source and (source.embeddings, source.labels, usable_codes(source.samples.groups))
        by_group = len(labelled) and usable_codes(groups) is not None
        classifier.fit(
            own.points, own.labels, others or None, None, own.groups if by_group else None, width
        )
    _warn_of_method(classifier, len(labelled), n_unlabelled, source is not None)
    record = _record(classifier, held_out_from, source if len(labelled) else None)
    function, meta = classifier.function_, model_meta(*data.sets)
    model = ClassModel(
        name, classes, classifier.method_, meta, function, classifier.detector_, record=record
    )
    found = Fit(model, len(labelled), n_unlabelled, review_labels(held_out_from))
    if not len(labelled):  # The source's figures say nothing about the target.
        if validation := classifier.validation_:
            _warn_of_missed_classes(validation, classes, classifier.balanced)
        return found
    found.groups = groups.grouping if groups else None
    if classifier.validation_ and not (found.groups and found.groups.too_few):
        found.cross_validation = classifier.cv_scores_
        _add_figures(found, classifier.validation_, labelled, max_error)
        _warn_of_missed_classes(classifier.validation_, classes, classifier.balanced)
    elif max_error is not None:
        found.review = Review(max_error, EVERYTHING, 1.0, None, None, [])
    if found.review:
        found.model = replace(found.model, review_below=found.review.threshold)
    return found


def _thinned(data: Embeddings, seed: int | None) -> Embeddings:
    """Without most of a huge number of labelled rows, which a linear classifier does not need."""
    if len(known := np.flatnonzero(data.samples.targets.known)) <= _MOST_LABELS:
        return data
    rng = np.random.default_rng(seed)
    kept = known[sample_every_class(data.labels[known], _MOST_LABELS, rng, _FEWEST_KEPT)]
    if len(kept) < len(known):
        warn(
            f"The model learns from a random {len(kept):,} of the {len(known):,} labelled images "
            f"of {data.name}. To use all of them, with more time and memory, pass --probe linear."
        )
    return data.take(np.union1d(kept, np.flatnonzero(~data.samples.targets.known)))


def _with_unlabelled(target: Embeddings, more: Embeddings | None) -> Labelled:
    """A group of the further images is the target's group of the same name, if there is one."""
    own, theirs = target.samples.groups, more and more.samples.groups
    codes = own.codes if own else None
    if more is None:
        return Labelled(target.embeddings, target.labels, codes)
    if own:
        known = {name: code for code, name in enumerate(own.names)}
        names = theirs.names[theirs.codes] if theirs else [None] * len(more)
        codes = np.append(own.codes, [known.get(name, len(own.names)) for name in names])
    labels = np.pad(target.labels, (0, len(more)), constant_values=-1)
    points = empty_array((len(labels), target.width), np.float32)
    return Labelled(np.concatenate([target.embeddings, more.embeddings], out=points), labels, codes)


def _add_figures(
    found: Fit, validation: Validation, labelled: Embeddings, max_error: float | None
) -> None:
    model, groups = found.model, labelled.samples.groups
    found.model = replace(model, confusion=validation.confusion(len(model.classes)))
    if groups is None:
        validation = replace(validation, groups=_duplicates(validation, labelled))
        size = effective_size(np.bincount(np.asarray(validation.groups), validation.weights))
        low, high = wilson(validation.accuracy, size)
    else:
        low, high = validation.proportion.interval()
        scores = validation.accuracy_by(groups.codes[validation.rows])
        found.by_group = [GroupAccuracy(groups.names[code], n, each) for code, n, each in scores]
        _warn_of_lone_classes(validation, labelled)
    found.interval = {"low": low, "high": high}
    found.recall = {
        model.classes[c]: each for c, _, each in validation.accuracy_by(validation.truth)
    }
    if max_error is not None:
        novel = model.detector.is_novel(labelled.embeddings[validation.rows])
        found.review = Review.of(validation, novel, max_error)


def _classes(data: TrainingData, adapts: bool) -> list[str]:
    labelled = [each for each in (data.target, data.source) if each and classes_of(each)]
    classes = classes_of(*(labelled if adapts else labelled[:1]))
    if len(classes) < 2:
        raise FerrymanError(
            f"{labelled[0].name} has the single class {classes[0]!r}, and a classifier needs at "
            f"least two. Label images of another class, or pass --normal {classes[0]} to find "
            "whatever differs from it."
        )
    for each in labelled:
        check_varied(each.take(np.flatnonzero(each.samples.targets.known)))
    return classes


def _record(
    classifier: FewLabelClassifier, labelled: Embeddings, source: Embeddings | None
) -> TrainingRecord:
    points = labelled.unrefined.embeddings
    if source is not None and classifier.method_ == "adapted":
        points = np.concatenate([points, source.unrefined.embeddings])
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
            "No class has two independent labelled images, so nothing could be cross-validated. "
            "The classifier and its confidence are unverified."
        )


def _duplicates(validation: Validation, labelled: Embeddings) -> np.ndarray:
    """The groups of near duplicates among the held-out images, each of which counts once."""
    groups = duplicate_groups(labelled.unrefined.embeddings[validation.rows], validation.truth)
    if (distinct := len(np.unique(groups))) < MOSTLY_DISTINCT * len(groups):
        warn(
            f"The {len(groups):,} labelled images of {labelled.name} include only {distinct:,} "
            "distinct ones; the others are near duplicates. Cross-validation counts each group "
            "once. More varied images would give a better model."
        )
    return groups


def _warn_of_lone_classes(validation: Validation, labelled: Embeddings) -> None:
    counts = np.bincount(labelled.labels)
    if len(lone := np.setdiff1d(np.flatnonzero(counts > 1), validation.truth)):
        warn(
            f"The labels of {listed(labelled.class_names[c] for c in lone)} come from too few "
            "groups to be tested on a new one, so the accuracy leaves them out. Label them in "
            "other groups too."
        )


def _warn_of_missed_classes(validation: Validation, classes: list[str], balanced: bool) -> None:
    recall = {classes[c]: each for c, _, each in validation.accuracy_by(validation.truth)}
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
