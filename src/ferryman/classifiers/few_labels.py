"""Ridge regression on a few target labels, helped by a source and by unlabelled points."""

import numpy as np

from ferryman.classifiers.adaptation.alignment import align, dimensions_for
from ferryman.classifiers.self_training import Examples, Ridge, self_train
from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import UNLABELLED
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import normalised
from ferryman.stats.whitening import whitening_projection

RIDGE_INVERSE_TEMPERATURE = 8.0  # What calibrates such scores on most data.


class FewLabelRidge:
    """Does all that needs no target label once, so that each fold's `fit` is cheap."""

    def __init__(
        self, labelled: Embeddings, source: Embeddings | None, unlabelled: np.ndarray
    ) -> None:
        self._labels, self._n_classes = labelled.labels, len(labelled.class_names)
        pool = normalised(np.concatenate([labelled.embeddings, unlabelled])).astype(float)
        self._source: Examples | None = None
        if source is None:
            self.projection = whitening_projection(pool, dimensions_for(self._n_classes))
        else:
            before = normalised(source.embeddings)
            alignment = align(before, np.unique(source.labels, return_inverse=True)[1], pool)
            self.projection = alignment.target.whitened(pool)
            # The source is worth one more target label a class.
            points = alignment.source.whitened(before)(before)
            self._source = Examples.balanced(points, source.labels)
        self._points = self.projection(pool)
        self._graph = NeighbourGraph(self._points, self._n_classes)

    def fit(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights on `projection` that these labelled rows give, and the classes seen."""
        points, labels, weight = self._points[rows], self._labels[rows], np.ones(len(rows))
        if source := self._source:
            points = np.concatenate([points, source.points])
            labels = np.concatenate([labels, source.labels])
            weight = np.concatenate([weight, source.weights])
        balanced = weight / np.bincount(labels, weight)[labels]
        start = Ridge(Examples(points, labels, balanced), self._n_classes)
        weights = start.weights
        if len(self._points) > len(self._labels):
            known = np.full(len(self._points), UNLABELLED)
            known[rows] = self._labels[rows]
            weights = self_train(start, self._points, self._graph, known, RIDGE_INVERSE_TEMPERATURE)
        return weights, np.unique(labels)
