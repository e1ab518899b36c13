"""The best classifier that a few target labels, a source and unlabelled images allow."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.sampling import sample_rows
from ferryman.probes.base import AffineProbe
from ferryman.probes.classifier import Classifier, Territory
from ferryman.probes.linear import LinearProbe
from ferryman.probes.tasks import fitted
from ferryman.stats.adaptation import Adapted, sharpening_on
from ferryman.stats.alignment import Frame, align, dimensions_for, own_frame
from ferryman.stats.calibration import calibrated, sharpness
from ferryman.stats.folds import sample_every_class, stratified_folds
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.self_training import Examples, Ridge, self_train
from ferryman.stats.vectors import normalised

_MOST_ROWS = 5_000
_USUAL_RIDGE_SHARPNESS = 8.0
_NEGLIGIBLE_GAIN = 0.005  # In the Brier score.


@dataclass(frozen=True)
class Transfer:
    """`validated` maps each method that was tried to its cross-validated accuracy."""

    classifier: Classifier
    territory: Territory
    method: str
    validated: dict[str, float]


@dataclass(frozen=True)
class _Method:
    build: Callable[[np.ndarray], Classifier]  # From these rows of the labelled images.
    usual_sharpness: float | None = None


def from_source(source: Embeddings, unlabelled: np.ndarray, seed: int) -> Transfer:
    """No target label, so nothing is verified. Confidence is calibrated to an estimate."""
    known = _sample(source, seed)
    pool = normalised(unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, seed)])
    points = normalised(known.embeddings)
    adapted = Adapted(points, known.labels, pool, sharpening_on(points, known.labels, seed))
    scores = adapted.frame(pool) @ adapted.weights
    chances = (adapted.recentred(pool) + adapted.own_chances) / 2
    weights = adapted.weights * sharpness(scores, chances)
    territory = Territory.around(pool, scores.argmax(axis=1))
    return Transfer(_framed(adapted.frame, weights), territory, "adapted", {})


def from_probe(name: str, labelled: Embeddings, seed: int) -> Transfer:
    return _best({name: _probe_method(name, labelled, seed)}, labelled, None, seed)


def from_labels(
    labelled: Embeddings, source: Embeddings | None, unlabelled: np.ndarray, seed: int
) -> Transfer:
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
) -> Transfer:
    """The first method, or a later one that beats it by more than a standard error."""
    folds = stratified_folds(labelled.labels, 5, np.random.default_rng(seed), _MOST_ROWS)
    truth = np.concatenate([labelled.labels[held] for _, held in folds] or [[]]).astype(int)
    chosen = next(iter(methods))
    factors, losses, validated = {}, {}, {}
    for name, method in methods.items() if folds else ():
        scores = np.concatenate(
            [method.build(train).logits(labelled.embeddings[held]) for train, held in folds]
        )
        factors[name] = sharpness(scores, truth, method.usual_sharpness)
        misses = calibrated(scores, factors[name]) - np.eye(scores.shape[1])[truth]
        losses[name] = np.square(misses).sum(axis=1)
        validated[name] = float((scores.argmax(axis=1) == truth).mean())
        gain = losses[chosen] - losses[name]
        if gain.mean() > max(_NEGLIGIBLE_GAIN, gain.std() / np.sqrt(len(gain))):
            chosen = name
    raw = methods[chosen].build(np.arange(len(labelled)))
    factor = factors.get(chosen, methods[chosen].usual_sharpness)
    factor = factor or sharpness(raw.logits(labelled.embeddings), labelled.labels)
    classifier = replace(raw, weights=raw.weights * factor, offsets=raw.offsets * factor)
    points, labels = labelled.embeddings, labelled.labels
    if extra is not None and len(extra) and chosen in ("adapted", "self-trained"):
        points = np.concatenate([points, extra])
        labels = np.concatenate([labels, classifier.logits(extra).argmax(axis=1)])
    return Transfer(classifier, Territory.around(points, labels), chosen, validated)


def _ridge_method(
    labelled: Embeddings, kept: np.ndarray, source: Embeddings | None, extra: np.ndarray
) -> _Method:
    k, labels = len(labelled.class_names), labelled.labels[kept]
    pool = normalised(np.concatenate([labelled.embeddings[kept], extra])).astype(float)
    prior = None
    if source is None:
        frame = own_frame(pool, dimensions_for(k))
    else:
        before = normalised(source.embeddings)
        alignment = align(before, np.unique(source.labels, return_inverse=True)[1], pool)
        frame, prior = alignment.target.whitened(pool), alignment.source.whitened(before)(before)
    points = frame(pool)
    graph = NeighbourGraph(points, k)

    def build(rows: np.ndarray) -> Classifier:
        rows = np.flatnonzero(np.isin(kept, rows))
        seen, named, say = points[rows], labels[rows], np.ones(len(rows))
        if source is not None and prior is not None:  # Worth one more target label a class.
            seen, named = np.concatenate([seen, prior]), np.concatenate([named, source.labels])
            say = np.concatenate([say, 1 / np.bincount(source.labels)[source.labels]])
        start = Ridge(Examples(seen, named, say / np.bincount(named, say)[named]), k)
        weights = start.weights
        if len(extra):
            known = np.full(len(points), -1)
            known[rows] = labels[rows]
            weights, _ = self_train(start, points, graph, known, _USUAL_RIDGE_SHARPNESS)
        return _only(_framed(frame, weights), np.unique(named))

    return _Method(build, _USUAL_RIDGE_SHARPNESS)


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


def _framed(frame: Frame, weights: np.ndarray) -> Classifier:
    return Classifier(weights, np.zeros(weights.shape[1]), frame.centre, frame.axes)


def _only(classifier: Classifier, classes: np.ndarray) -> Classifier:
    """A class that a method saw no example of is never predicted."""
    possible = np.isin(np.arange(len(classifier.offsets)), classes)
    return replace(classifier, offsets=np.where(possible, classifier.offsets, -np.inf))


def _sample(source: Embeddings, seed: int) -> Embeddings:
    return source.take(sample_every_class(source.labels, _MOST_ROWS, np.random.default_rng(seed)))
