"""Classifiers made of class means."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array

from ferryman.probes.base import AffineProbe
from ferryman.stats.vectors import class_means, norms


class MeanClassifier(AffineProbe):
    """Both papers' classifier: the class whose mean has the largest dot product with the point.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.
    coef_, intercept_ : ndarray of shape (k, d) and (k,)
        The scores are `X @ coef_.T + intercept_`.

    Examples
    --------
    >>> probe = ferryman.probes.MeanClassifier().fit([[1, 0], [0, 4]], ["ant", "bee"])
    >>> probe.predict([[1, 1]]).tolist()
    ['bee']
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Take each class's mean.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.
        y : array-like of shape (n,)
            Their labels.

        Returns
        -------
        self
            The fitted probe.
        """
        points, labels = self._examples(X, y)
        self.coef_ = class_means(points, labels, len(self.classes_))
        self.intercept_ = np.zeros(len(self.classes_))
        return self


class NearestMeanClassifier(MeanClassifier):
    """The class whose mean is nearest. It differs from the dot product where norms differ.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.
    coef_, intercept_ : ndarray of shape (k, d) and (k,)
        The scores are `X @ coef_.T + intercept_`.

    Examples
    --------
    >>> probe = ferryman.probes.NearestMeanClassifier().fit([[1, 0], [0, 4]], ["ant", "bee"])
    >>> probe.predict([[1, 1]]).tolist()
    ['ant']
    """

    def fit(self, X: Any, y: Any) -> Self:
        super().fit(X, y)
        self.intercept_ = -(norms(self.coef_) ** 2) / 2
        return self


class AugmentedMeanClassifier(MeanClassifier):
    """DM's classifier (eq. 12–13): each mean is taken over every view of the class's images.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.
    coef_, intercept_ : ndarray of shape (k, d) and (k,)
        The scores are `X @ coef_.T + intercept_`.

    Examples
    --------
    >>> views = [[[1, 0], [9, 0]], [[0, 4], [0, 2]]]
    >>> probe = ferryman.probes.AugmentedMeanClassifier()
    >>> probe.fit([[1, 0], [0, 4]], ["ant", "bee"], views).predict([[1, 1]]).tolist()
    ['ant']
    """

    def fit(self, X: Any, y: Any, views: Any = None) -> Self:
        """Take each class's mean over all of its views.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.
        y : array-like of shape (n,)
            Their labels.
        views : array-like of shape (n, v, d), optional
            Without it, each image is its own only view.

        Returns
        -------
        self
            The fitted probe.
        """
        points, labels = self._examples(X, y)
        if views is not None:
            views = check_array(views, allow_nd=True)
            if views.ndim != 3 or views.shape[::2] != points.shape:
                raise ValueError(f"views has shape {views.shape}, for X of shape {points.shape}.")
            points = views.mean(axis=1, dtype=np.float64)
        self.coef_ = class_means(points, labels, len(self.classes_))
        self.intercept_ = np.zeros(len(self.classes_))
        return self
