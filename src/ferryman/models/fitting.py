"""The best classifier that a few target labels, a source and unlabelled images allow."""

from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.classifiers.self_training import MOST_CLASSES
from ferryman.core.embeddings import Embeddings
from ferryman.core.samples import sample_rows
from ferryman.models.classifier import Classifier
from ferryman.models.methods import Method, discriminant_method, probe_method, ridge_method
from ferryman.models.training_record import NOT_HELD_OUT
from ferryman.models.validation import Validation, class_weights
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.duplicates import effective_size
from ferryman.stats.folds import sample_every_class, stratified_folds
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.vectors import row_blocks
from ferryman.stats.whitening import directions

_MOST_ROWS = 5_000
_MOST_SCORES = 10_000_000
_LABELS_A_CLASS_FOR_LINEAR = 20  # Among very many classes, fewer do not repay its time.
_NEGLIGIBLE_GAIN = 0.005  # In the Brier score.


@dataclass(frozen=True)
class Fitted:
    """`validated` maps each method that was tried to its cross-validated accuracy.

    `validation` is the chosen one's, on the labels that it learnt from. Without target labels,
    `adapted` tells what was made of the target.
    """

    classifier: Classifier
    detector: NoveltyDetector
    method: str
    validated: dict[str, float] = field(default_factory=dict)
    validation: Validation | None = None
    adapted: Adapted | None = None

    def held_out(self, n: int) -> np.ndarray:
        """The class that each of the `n` labelled images got when it was held out."""
        classes = np.full(n, NOT_HELD_OUT)
        if self.validation:
            classes[self.validation.rows] = self.validation.predicted
        return classes


def from_source(
    source: Embeddings, unlabelled: np.ndarray, seed: int, balanced: bool = False
) -> Fitted:
    """No target label, so nothing is verified. Confidence is calibrated to an estimate."""
    space = directions(source.width)
    model = SourceModel(space(source.embeddings), source.labels, seed)
    pool = unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, seed)]
    adapted = Adapted(model, space(pool), seed)
    found = adapted.classifier if balanced else adapted.classifier.with_shares(adapted.shares)
    found *= adapted.sharpness
    classifier = Classifier(found.weights, found.offsets, space.centre, space.axes)
    if adapted.change is not Change.NONE:
        detector = NoveltyDetector.around(pool, _predicted(classifier, pool))
    else:
        detector = NoveltyDetector.around(source.embeddings, source.labels)
    predicted = (model.held_out + (0 if balanced else np.log(model.shares))).argmax(axis=1)
    on_source = Validation(
        model.rows, model.labels, predicted, class_weights(model.labels, balanced)
    )
    return Fitted(classifier, detector, "adapted", validation=on_source, adapted=adapted)


def from_probe(name: str, labelled: Embeddings, seed: int, balanced: bool = False) -> Fitted:
    methods = {name: probe_method(name, labelled, seed, balanced)}
    return _best(methods, labelled, None, seed, balanced)


def from_labels(
    labelled: Embeddings,
    source: Embeddings | None,
    unlabelled: np.ndarray,
    seed: int,
    balanced: bool = False,
) -> Fitted:
    """Use all the data, unless cross-validation shows that less of it does better."""
    extra = unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, seed)]
    kept, k = _sample(labelled, seed), len(labelled.class_names)
    few_classes, methods = k <= MOST_CLASSES, {}
    if source is not None:
        known = source.take(_sample(source, seed))
        methods["adapted"] = (
            ridge_method(labelled, kept, known, extra)
            if few_classes
            else discriminant_method(labelled, known, extra)
        )
    if len(np.unique(labelled.labels)) > 1:
        if few_classes:
            name = "self-trained" if len(extra) else "ridge"
            methods[name] = ridge_method(labelled, kept, None, extra)
        else:
            methods["discriminant"] = discriminant_method(labelled, None, extra)
        methods["nearest-mean"] = probe_method("nearest-mean", labelled, seed, balanced)
        if few_classes or _LABELS_A_CLASS_FOR_LINEAR * k <= len(labelled) <= 5 * _MOST_SCORES / k:
            methods["linear"] = probe_method("linear", labelled, seed, balanced)
    return _best(methods, labelled, extra, seed, balanced)


def _best(
    methods: dict[str, Method],
    labelled: Embeddings,
    extra: np.ndarray | None,
    seed: int,
    balanced: bool,
) -> Fitted:
    """The first method, or a later one that beats it by more than a standard error."""
    points, labels, rng = labelled.embeddings, labelled.labels, np.random.default_rng(seed)
    most = _MOST_SCORES // len(labelled.class_names) // 5
    folds = [
        (train, held[sample_rows(len(held), most, rng)])
        for train, held in stratified_folds(labels, 5, rng, _MOST_ROWS, points)
    ]
    rows = np.concatenate([held for _, held in folds] or [[]]).astype(int)
    truth, weights = labels[rows], class_weights(labels[rows], balanced)
    chosen = next(iter(methods))
    factors, losses, validations = {}, {}, {}
    for name, method in methods.items() if folds else ():
        scores = np.concatenate([method.build(train).logits(points[held]) for train, held in folds])
        prior = method.prior_inverse_temperature
        factors[name] = fit_inverse_temperature(scores, truth, prior, weights)
        misses = calibrated(scores, factors[name])
        misses[np.arange(len(truth)), truth] -= 1
        losses[name] = np.square(misses).sum(axis=1)
        validations[name] = Validation(rows, truth, scores.argmax(axis=1), weights)
        gains = losses[chosen] - losses[name]
        gain = np.average(gains, weights=weights)
        variance = np.average((gains - gain) ** 2, weights=weights) / effective_size(weights)
        if gain > max(_NEGLIGIBLE_GAIN, np.sqrt(variance)):
            chosen = name
    raw = methods[chosen].build(np.arange(len(labelled)))
    factor = factors.get(chosen, methods[chosen].prior_inverse_temperature)
    if not factor:
        some = sample_rows(len(labelled), 5 * most, rng)
        factor = fit_inverse_temperature(raw.logits(points[some]), labels[some])
    classifier = replace(raw, weights=raw.weights * factor, offsets=raw.offsets * factor)
    if extra is not None and len(extra) and chosen in ("adapted", "self-trained"):
        points = np.concatenate([points, extra])
        labels = np.concatenate([labels, _predicted(classifier, extra)])
    validated = {name: found.accuracy for name, found in validations.items()}
    detector = NoveltyDetector.around(points, labels)
    return Fitted(classifier, detector, chosen, validated, validations.get(chosen))


def _predicted(classifier: Classifier, points: np.ndarray) -> np.ndarray:
    blocks = row_blocks(len(points), len(classifier.offsets))
    return np.concatenate([classifier.logits(points[block]).argmax(axis=1) for block in blocks])


def _sample(data: Embeddings, seed: int) -> np.ndarray:
    return sample_every_class(data.labels, _MOST_ROWS, np.random.default_rng(seed))
