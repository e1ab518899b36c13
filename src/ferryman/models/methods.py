"""The ways to build a classifier from labelled images, each ready to be cross-validated."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ferryman.classifiers.base import AffineProbe
from ferryman.classifiers.discriminant import Discriminant
from ferryman.classifiers.evaluation import fitted
from ferryman.classifiers.few_labels import RIDGE_INVERSE_TEMPERATURE, FewLabelRidge
from ferryman.classifiers.probes import LinearProbe
from ferryman.core.embeddings import Embeddings
from ferryman.models.classifier import Classifier
from ferryman.stats.whitening import Projection, directions


@dataclass(frozen=True)
class Method:
    build: Callable[[np.ndarray], Classifier]  # From these rows of the labelled images.
    prior_inverse_temperature: float | None = None


def ridge_method(
    labelled: Embeddings, kept: np.ndarray, source: Embeddings | None, extra: np.ndarray
) -> Method:
    ridge = FewLabelRidge(labelled.take(kept), source, extra)

    def build(rows: np.ndarray) -> Classifier:
        weights, classes = ridge.fit(np.flatnonzero(np.isin(kept, rows)))
        return _spread(weights[:, classes], 0.0, classes, weights.shape[1], ridge.projection)

    return Method(build, RIDGE_INVERSE_TEMPERATURE)


def discriminant_method(
    labelled: Embeddings, source: Embeddings | None, extra: np.ndarray
) -> Method:
    """For very many classes. A source is moved onto the target's mean, and joins its labels."""
    space = directions(labelled.width)
    points = space(labelled.embeddings)
    helpers, their_labels = points[:0], labelled.labels[:0]
    if source is not None:
        helpers, their_labels = space(source.embeddings), source.labels
        centre = space(np.concatenate([labelled.embeddings, extra])).mean(axis=0)
        helpers += centre - helpers.mean(axis=0)

    def build(rows: np.ndarray) -> Classifier:
        labels = np.concatenate([labelled.labels[rows], their_labels])
        classes, labels = np.unique(labels, return_inverse=True)
        model = Discriminant(np.concatenate([points[rows], helpers]), labels)
        found = model.nearest_of(model.means)
        return _spread(found.weights, found.offsets, classes, len(labelled.class_names), space)

    return Method(build)


def probe_method(name: str, labelled: Embeddings, seed: int, balanced: bool) -> Method:
    k, present = len(labelled.class_names), np.unique(labelled.labels)
    whole = fitted(name, labelled, seed)

    def build(rows: np.ndarray) -> Classifier:
        part = labelled.take(rows)
        counts = np.bincount(part.labels, minlength=k).clip(1)
        if not isinstance(whole, AffineProbe):
            votes = np.diag(counts.min() / counts) if balanced else np.eye(k)
            return Classifier(votes, np.zeros(k), bank=part.embeddings, bank_labels=part.labels)
        if len(rows) == len(labelled):
            probe = whole
        elif isinstance(whole, LinearProbe):
            probe = LinearProbe(whole.C_).fit(part.embeddings, part.labels)
        else:
            probe = fitted(name, part)
        offsets = probe.intercept_
        if balanced and isinstance(probe, LinearProbe):  # The means know no class shares.
            offsets = offsets - np.log(counts[present])
        return _spread(probe.coef_.T, offsets, present, k)

    return Method(build)


def _spread(
    weights: np.ndarray,
    offsets: np.ndarray | float,
    classes: np.ndarray,
    k: int,
    projection: Projection | None = None,
) -> Classifier:
    """Columns for `classes`, among `k`. A class without examples is never predicted."""
    whole = Classifier(np.zeros((len(weights), k)), np.full(k, -np.inf))
    whole.weights[:, classes], whole.offsets[classes] = weights, offsets
    if projection is None:
        return whole
    return replace(whole, centre=projection.centre, axes=projection.axes)
