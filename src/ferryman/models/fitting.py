"""The best classifier that a few target labels, a source and unlabelled images allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ferryman.adaptation.few_labels import RIDGE_INVERSE_TEMPERATURE, FewLabelRidge
from ferryman.adaptation.unsupervised import Adapted, graph_inverse_temperature
from ferryman.core.embeddings import Embeddings
from ferryman.core.sampling import sample_rows
from ferryman.models.classifier import Classifier
from ferryman.models.novelty import NoveltyDetector
from ferryman.probes.base import AffineProbe
from ferryman.probes.linear import LinearProbe
from ferryman.probes.tasks import fitted
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.folds import sample_every_class, stratified_folds
from ferryman.stats.vectors import normalised
from ferryman.stats.whitening import Projection

_MOST_ROWS = 5_000
_NEGLIGIBLE_GAIN = 0.005  # In the Brier score.


@dataclass(frozen=True)
class Fitted:
    """`validated` maps each method that was tried to its cross-validated accuracy."""

    classifier: Classifier
    detector: NoveltyDetector
    method: str
    validated: dict[str, float]


@dataclass(frozen=True)
class _Method:
    build: Callable[[np.ndarray], Classifier]  # From these rows of the labelled images.
    prior_inverse_temperature: float | None = None


def from_source(source: Embeddings, unlabelled: np.ndarray, seed: int) -> Fitted:
    """No target label, so nothing is verified. Confidence is calibrated to an estimate."""
    known = _sample(source, seed)
    pool = normalised(unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, seed)])
    points = normalised(known.embeddings)
    adapted = Adapted(
        points, known.labels, pool, graph_inverse_temperature(points, known.labels, seed)
    )
    scores = adapted.projection(pool) @ adapted.weights
    probabilities = (adapted.recentred(pool) + adapted.graph_probabilities) / 2
    weights = adapted.weights * fit_inverse_temperature(scores, probabilities)
    detector = NoveltyDetector.around(pool, scores.argmax(axis=1))
    return Fitted(_projected(adapted.projection, weights), detector, "adapted", {})


def from_probe(name: str, labelled: Embeddings, seed: int) -> Fitted:
    return _best({name: _probe_method(name, labelled, seed)}, labelled, None, seed)


def from_labels(
    labelled: Embeddings, source: Embeddings | None, unlabelled: np.ndarray, seed: int
) -> Fitted:
    """Use all the data, unless cross-validation shows that less of it does better."""
    extra = unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, seed)]
    kept = sample_every_class(labelled.labels, _MOST_ROWS, np.random.default_rng(seed))
    methods = {}
    if source is not None:
        methods["adapted"] = _ridge_method(labelled, kept, _sample(source, seed), extra)
    if len(np.unique(labelled.labels)) > 1:
        name = "self-trained" if len(extra) else "ridge"
        methods[name] = _ridge_method(labelled, kept, None, extra)
        methods["nearest-mean"] = _probe_method("nearest-mean", labelled, seed)
        methods["linear"] = _probe_method("linear", labelled, seed)
    return _best(methods, labelled, extra, seed)


def _best(
    methods: dict[str, _Method], labelled: Embeddings, extra: np.ndarray | None, seed: int
) -> Fitted:
    """The first method, or a later one that beats it by more than a standard error."""
    folds = stratified_folds(labelled.labels, 5, np.random.default_rng(seed), _MOST_ROWS)
    truth = np.concatenate([labelled.labels[held] for _, held in folds] or [[]]).astype(int)
    chosen = next(iter(methods))
    factors, losses, validated = {}, {}, {}
    for name, method in methods.items() if folds else ():
        scores = np.concatenate(
            [method.build(train).logits(labelled.embeddings[held]) for train, held in folds]
        )
        factors[name] = fit_inverse_temperature(scores, truth, method.prior_inverse_temperature)
        misses = calibrated(scores, factors[name]) - np.eye(scores.shape[1])[truth]
        losses[name] = np.square(misses).sum(axis=1)
        validated[name] = float((scores.argmax(axis=1) == truth).mean())
        gain = losses[chosen] - losses[name]
        if gain.mean() > max(_NEGLIGIBLE_GAIN, gain.std() / np.sqrt(len(gain))):
            chosen = name
    raw = methods[chosen].build(np.arange(len(labelled)))
    factor = factors.get(chosen, methods[chosen].prior_inverse_temperature)
    factor = factor or fit_inverse_temperature(raw.logits(labelled.embeddings), labelled.labels)
    classifier = replace(raw, weights=raw.weights * factor, offsets=raw.offsets * factor)
    points, labels = labelled.embeddings, labelled.labels
    if extra is not None and len(extra) and chosen in ("adapted", "self-trained"):
        points = np.concatenate([points, extra])
        labels = np.concatenate([labels, classifier.logits(extra).argmax(axis=1)])
    return Fitted(classifier, NoveltyDetector.around(points, labels), chosen, validated)


def _ridge_method(
    labelled: Embeddings, kept: np.ndarray, source: Embeddings | None, extra: np.ndarray
) -> _Method:
    ridge = FewLabelRidge(labelled.take(kept), source, extra)

    def build(rows: np.ndarray) -> Classifier:
        weights, classes = ridge.fit(np.flatnonzero(np.isin(kept, rows)))
        return _only(_projected(ridge.projection, weights), classes)

    return _Method(build, RIDGE_INVERSE_TEMPERATURE)


def _probe_method(name: str, labelled: Embeddings, seed: int) -> _Method:
    k, present = len(labelled.class_names), np.unique(labelled.labels)
    whole = fitted(name, labelled, seed)

    def build(rows: np.ndarray) -> Classifier:
        part = labelled.take(rows)
        if not isinstance(whole, AffineProbe):
            return Classifier(np.eye(k), np.zeros(k), bank=part.embeddings, bank_labels=part.labels)
        if len(rows) == len(labelled):
            probe = whole
        elif isinstance(whole, LinearProbe):
            probe = LinearProbe(whole.C_).fit(part.embeddings, part.labels)
        else:
            probe = fitted(name, part)
        weights, offsets = np.zeros((labelled.width, k)), np.zeros(k)
        weights[:, present], offsets[present] = probe.coef_.T, probe.intercept_
        return _only(Classifier(weights, offsets), present)

    return _Method(build)


def _projected(projection: Projection, weights: np.ndarray) -> Classifier:
    return Classifier(weights, np.zeros(weights.shape[1]), projection.centre, projection.axes)


def _only(classifier: Classifier, classes: np.ndarray) -> Classifier:
    """A class that a method saw no example of is never predicted."""
    possible = np.isin(np.arange(len(classifier.offsets)), classes)
    return replace(classifier, offsets=np.where(possible, classifier.offsets, -np.inf))


def _sample(source: Embeddings, seed: int) -> Embeddings:
    return source.take(sample_every_class(source.labels, _MOST_ROWS, np.random.default_rng(seed)))
