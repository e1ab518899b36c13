"""The probes: simple classifiers that measure how good an encoder's embeddings are."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_array

from ferryman.classifiers.base import AffineProbe, Probe
from ferryman.stats.folds import stratified_folds
from ferryman.stats.neighbours import nearest, vote_shares
from ferryman.stats.vectors import class_means, norms, softmax

_CANDIDATES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_UNVALIDATED_C = 1.0
_MOST_ROWS_TO_CHOOSE_WITH = 10_000
_ENOUGH_FOR_ONE_FOLD = 1_000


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


class KNNClassifier(Probe):
    """A majority vote of the nearest training points, by Euclidean distance.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many vote. Ties go to the first class.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.

    Examples
    --------
    >>> probe = ferryman.probes.KNNClassifier(1).fit([[1, 0], [0, 4]], ["ant", "bee"])
    >>> probe.predict([[1, 1]]).tolist()
    ['ant']
    """

    def __init__(self, n_neighbors: int = 5) -> None:
        self.n_neighbors = n_neighbors

    def fit(self, X: Any, y: Any) -> Self:
        """Keep the points.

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
        if self.n_neighbors < 1:
            raise ValueError(f"n_neighbors is {self.n_neighbors}. Use 1 or more.")
        self.points_, self.labels_ = self._examples(X, y)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's share of the votes.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            In the order of `classes_`.
        """
        return self._scores(self._queries(X))

    def _scores(self, points: np.ndarray) -> np.ndarray:
        _, found = nearest(points, self.points_, self.n_neighbors)
        return vote_shares(self.labels_[found], len(self.classes_))


class LinearProbe(AffineProbe):
    """Logistic regression on points that are centred and scaled to an average variance of 1.

    Parameters
    ----------
    C : float, optional
        The inverse of the penalty. By default it is chosen by the log loss on held-out training
        points.
    random_state : int or None, default=0
        Fixes which points are held out.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.
    coef_, intercept_ : ndarray of shape (k, d) and (k,)
        The scores are `X @ coef_.T + intercept_`.
    C_ : float
        The `C` that was used.

    Examples
    --------
    >>> probe = ferryman.probes.LinearProbe().fit([[1, 0], [0, 4]], ["ant", "bee"])
    >>> probe.predict([[0, 3]]).tolist()
    ['bee']
    """

    def __init__(self, C: float | None = None, random_state: int | None = 0) -> None:
        self.C = C
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Choose the penalty, and fit the weights.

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
        if len(self.classes_) < 2:
            raise ValueError("The labels hold only one class. A linear probe needs two.")
        centre = points.mean(axis=0)
        scale = float(np.sqrt(points.var(axis=0).mean())) or 1.0
        points = (points - centre) / scale
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self.C_ = self.C or self._chosen_c(points, labels)
            model = LogisticRegression(C=self.C_, max_iter=500).fit(points, labels)
        weights, offsets = model.coef_.astype(float), model.intercept_.astype(float)
        if len(weights) == 1:
            weights, offsets = weights * [[-0.5], [0.5]], offsets * [-0.5, 0.5]
        self.coef_ = weights / scale
        self.intercept_ = offsets - self.coef_ @ centre
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            In the order of `classes_`.
        """
        return softmax(self._scores(self._queries(X)))

    def _chosen_c(self, points: np.ndarray, labels: np.ndarray) -> float:
        rng = np.random.default_rng(self.random_state)
        folds = stratified_folds(labels, 5, rng, _MOST_ROWS_TO_CHOOSE_WITH, points)
        folds = folds[:1] if len(labels) >= _ENOUGH_FOR_ONE_FOLD else folds
        models = [LogisticRegression(max_iter=100, warm_start=True) for _ in folds]
        best, least = _UNVALIDATED_C, np.inf
        for candidate in _CANDIDATES if folds else ():
            loss = 0.0
            for model, (train, held) in zip(models, folds, strict=True):
                model.set_params(C=candidate).fit(points[train], labels[train])
                probabilities = model.predict_proba(points[held])[
                    np.arange(len(held)), labels[held]
                ]
                loss -= np.log(probabilities + 1e-12).sum()
            if loss >= least:  # The loss has one valley, and weaker penalties are slower to fit.
                break
            best, least = candidate, loss
        return best
