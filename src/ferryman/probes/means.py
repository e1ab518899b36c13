"""Classifiers made of class means."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from ferryman.probes.base import AffineProbe
from ferryman.stats.vectors import class_means, norms


class MeanClassifier(AffineProbe):
    """Both papers' classifier: the class whose mean has the largest dot product with the point."""

    def fit(self, X: Any, y: Any) -> Self:
        points, labels = self._examples(X, y)
        self.coef_ = class_means(points, labels, len(self.classes_))
        self.intercept_ = np.zeros(len(self.classes_))
        return self


class NearestMeanClassifier(MeanClassifier):
    """The class whose mean is nearest. It differs from the dot product where norms differ."""

    def fit(self, X: Any, y: Any) -> Self:
        super().fit(X, y)
        self.intercept_ = -(norms(self.coef_) ** 2) / 2
        return self


class AugmentedMeanClassifier(MeanClassifier):
    """DM's classifier (eq. 12–13): each mean is taken over every view of the class's images.

    `views` is (N, V, d). Without it, each image is its own only view.
    """

    def fit(self, X: Any, y: Any, views: Any = None) -> Self:
        points, labels = self._examples(X, y)
        if views is not None:
            views = check_array(views, allow_nd=True)
            if views.ndim != 3 or views.shape[::2] != points.shape:
                raise ValueError(f"views has shape {views.shape}, for X of shape {points.shape}.")
            points = views.mean(axis=1, dtype=np.float64)
        self.coef_ = class_means(points, labels, len(self.classes_))
        self.intercept_ = np.zeros(len(self.classes_))
        return self
