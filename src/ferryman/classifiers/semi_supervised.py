"""Classifiers that learn from unlabelled points and from another domain, as well as from labels."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from ferryman.classifiers.adaptation.alignment import align
from ferryman.classifiers.adaptation.priors import means_with_noise, priors_from_scores
from ferryman.classifiers.base import Classifier, Labelled
from ferryman.classifiers.decision import DecisionFunction
from ferryman.classifiers.discriminant import Discriminant
from ferryman.classifiers.self_training import Examples, Ridge, self_train, weight_of_masses
from ferryman.core.samples import sample_rows
from ferryman.stats.dependence import random_effects_weights
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import by_blocks, normalised
from ferryman.stats.whitening import Projection, directions, locality_metric, whitening_projection

RIDGE_INVERSE_TEMPERATURE = 8.0  # This calibrates the ridge's scores on most data.
_MOST_SAMPLED = 6_000
# The more points there are, the more detail the whitening can estimate.
_FEW_AND_MANY_POINTS, _DIMENSIONS, _SHRINKAGE = (200, 1_700), (96, 192), (0.8, 0.6)
_PROPAGATION = 0.7
_LABELS_TO_HALVE_SELF_TRAINING = 25  # Per class.
_INTERCEPT_SCALE, _LARGEST_INTERCEPT, _NOISE_MARGIN = 4.0, 0.4, 1.5
_USUAL_INTERCEPT = 0.3


class WhitenedSpace:
    """Embeddings after a whitening that needs none of their labels.

    `points` are all of them after `projection`. The whitening and the `graph` are fitted on the
    rows in `sample`. A `source` is aligned with them, and counts as one more label per class.
    """

    def __init__(
        self,
        embeddings: np.ndarray,
        seed: int | None = 0,
        n_classes: int = 10,
        source: Labelled | None = None,
    ) -> None:
        self.sample = sample_rows(len(embeddings), _MOST_SAMPLED, np.random.default_rng(seed))
        units = normalised(embeddings[self.sample])
        detail = float(np.interp(len(units), _FEW_AND_MANY_POINTS, (0, 1)))
        if source is None:
            dimensions, shrinkage = (
                np.interp(detail, (0, 1), v) for v in (_DIMENSIONS, _SHRINKAGE)
            )
            whitened = whitening_projection(units, max(int(dimensions), 2 * n_classes), shrinkage)
        else:
            others = normalised(source.points)
            alignment = align(others, np.unique(source.labels, return_inverse=True)[1], units)
            whitened = alignment.target.whitened(units)
        metric = locality_metric(whitened(units), detail)
        self.projection = Projection(
            whitened.centre.astype(np.float32), whitened.then(metric).axes.astype(np.float32)
        )
        self.source: Examples | None = None
        if source is not None:
            aligned = alignment.source.whitened(others).then(metric)(others)
            self.source = Examples.balanced(aligned, source.labels)
        self.points = self.transform(embeddings)
        self.sampled, self._n_classes = self.points[self.sample], n_classes

    def __len__(self) -> int:
        return len(self.points)

    def transform(self, embeddings: np.ndarray) -> np.ndarray:
        return by_blocks(lambda block: self.projection(normalised(block)), embeddings)

    @cached_property
    def graph(self) -> NeighbourGraph:
        return NeighbourGraph(self.sampled, self._n_classes)

    @cached_property
    def smoothed(self) -> np.ndarray:
        """The sample's points, each mixed with its neighbours."""
        return normalised(self.graph.smoothed(self.sampled, _PROPAGATION)).astype(np.float32)

    def fit_ridge(
        self,
        labels: np.ndarray,
        n_classes: int,
        self_training: bool = True,
        groups: np.ndarray | None = None,
        sample_weight: np.ndarray | None = None,
        priors: np.ndarray | None = None,
    ) -> DecisionFunction:
        """Ridge regression on these labels of the points, with -1 for none.

        Every class must have a label here or in the source. The classes weigh as their `priors`
        say, and equally without them.
        """
        known = Labelled(self.points, labels, groups)
        weights = (np.ones(len(known)) if sample_weight is None else sample_weight)[known.known]
        known, per_class = known.take(known.known), weights.sum() / n_classes
        points, classes = known.points, known.labels
        if known.groups is not None:
            weights = weights * random_effects_weights(classes, known.groups)
        if source := self.source:
            points = np.concatenate([points, source.points])
            classes = np.concatenate([classes, source.labels])
            weights = np.concatenate([weights, source.weights])
        constant = 0.0 if source else self._intercept_feature(known, n_classes)
        masses = None if source or not self_training else self._masses(known, n_classes)
        priors = np.full(n_classes, 1 / n_classes) if priors is None else priors
        uneven = min(1.0, float(np.abs(priors - 1 / n_classes).sum()))
        constant = max(constant, min(_LARGEST_INTERCEPT, uneven))

        def extended(rows: np.ndarray) -> np.ndarray:
            return np.pad(rows, ((0, 0), (0, 1)), constant_values=constant)

        weights = weights * (priors / np.bincount(classes, weights))[classes]
        ridge = Ridge(Examples(extended(points), classes, weights), n_classes)
        found = ridge.weights
        if self_training:
            # Pseudo-labels drift towards a dominant class, so they count for less beside one.
            weight = 0.5 * (1 - uneven) / (1 + (per_class / _LABELS_TO_HALVE_SELF_TRAINING) ** 2)
            pool, given = extended(self.sampled), labels[self.sample]
            found = self_train(
                ridge, pool, self.graph, given, RIDGE_INVERSE_TEMPERATURE, weight, masses
            )
        projection = self.projection
        return DecisionFunction(
            found[:-1], constant * found[-1], projection.centre, projection.axes
        )

    def _masses(self, known: Labelled, n_classes: int) -> np.ndarray:
        ridge = Ridge(Examples.balanced(known.points, known.labels), n_classes)
        mean = self.sampled.mean(axis=0) @ ridge.weights
        return priors_from_scores(ridge.held_out_scores, known.labels, mean)

    def _intercept_feature(self, known: Labelled, n_classes: int) -> float:
        """The size of a constant feature, which is small for many classes that may be even.

        The points are centred, so without an intercept a dominant class would be cut in half.
        With many even classes, an intercept only lets self-training drift towards some of them.
        """
        least = _USUAL_INTERCEPT * weight_of_masses(n_classes)
        if len(known) < 2 * n_classes:  # Then the noise cannot be measured.
            return least
        means, noise = means_with_noise(known.points, known.labels, n_classes)
        offset = np.square(means.mean(axis=0) - self.sampled.mean(axis=0)).sum()
        excess = max(0.0, float(offset - _NOISE_MARGIN * noise))
        return float(np.clip(_INTERCEPT_SCALE * excess**0.5, least, _LARGEST_INTERCEPT))


class SelfTrainingRidge(Classifier):
    """Ridge regression in a `WhitenedSpace`, self-trained on the rows whose label is -1."""

    def __init__(self, self_training: bool = True, random_state: int | None = 0) -> None:
        self.self_training = self_training
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, source: tuple[Any, Any] | None = None, groups: Any = None
    ) -> Self:
        data, others = self._checked_partly_labelled(X, y, source)
        self.groups_ = data.with_groups(groups).groups
        self._require_two_classes()
        self.space_ = WhitenedSpace(data.points, self.random_state, len(self.classes_), others)
        self.function_ = self.refitted(data.labels)
        return self

    def refitted(self, labels: np.ndarray) -> DecisionFunction:
        """The result for other labels of the same rows. The whitening is reused, so it is quick."""
        space, k = self.space_, len(self.classes_)
        present = np.arange(k) if space.source else np.unique(labels[labels >= 0])
        labels = np.where(labels >= 0, np.searchsorted(present, labels), labels)
        function = space.fit_ridge(labels, len(present), self.self_training, self.groups_)
        return function if len(present) == k else function.among(present, k)


class DiscriminantClassifier(Classifier):
    """Linear discriminant analysis, which suits very many classes better than ridge regression.

    A source is moved onto the mean of all rows, and then joins the labelled ones.
    """

    def fit(self, X: Any, y: Any, source: tuple[Any, Any] | None = None) -> Self:
        data, self.source_ = self._checked_partly_labelled(X, y, source)
        self._require_two_classes()
        self.projection_ = directions(data.points.shape[1])
        self.points_ = self.projection_(data.points)
        if self.source_ is not None:
            moved = self.projection_(self.source_.points)
            moved += self.points_.mean(axis=0) - moved.mean(axis=0)
            self.source_ = Labelled(moved, self.source_.labels)
        self.function_ = self.refitted(data.labels)
        return self

    def refitted(self, labels: np.ndarray) -> DecisionFunction:
        """The result for other labels of the same rows."""
        data = Labelled(self.points_, labels)
        parts = [data.take(data.known), *([] if self.source_ is None else [self.source_])]
        model = Discriminant(
            np.concatenate([part.points for part in parts]),
            np.concatenate([part.labels for part in parts]),
        )
        scores, projection = model.nearest_of(model.means), self.projection_
        return DecisionFunction(scores.weights, scores.offsets, projection.centre, projection.axes)
