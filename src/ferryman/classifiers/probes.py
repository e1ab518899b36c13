"""The probes: simple classifiers that measure how good an encoder's embeddings are."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_array

from ferryman.classifiers.base import Classifier, Labelled
from ferryman.classifiers.decision import DecisionFunction
from ferryman.stats.vectors import class_means, nearest_mean, softmax

_C_CANDIDATES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_UNVALIDATED_C = 1.0
_MOST_ROWS_TO_CHOOSE_WITH = 10_000
_ENOUGH_FOR_ONE_FOLD = 1_000


class AffineProbe(Classifier):
    """A probe whose scores are `X @ coef_.T + intercept_`."""

    @property
    def coef_(self) -> np.ndarray:
        return self.function_.weights.T

    @property
    def intercept_(self) -> np.ndarray:
        return self.function_.offsets

    def decision_function(self, X: Any) -> np.ndarray:
        """Compute the score of each class.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            With two classes the shape is (n,): the second class's score minus the first's.
        """
        scores = self._logits(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


class MeanClassifier(AffineProbe):
    """Predict the class whose mean has the largest dot product with the point, as in both papers.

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
        return self._fit_means(self._checked_examples(X, y))

    def _fit_means(self, data: Labelled) -> Self:
        means = class_means(data.points, data.labels, len(self.classes_))
        self.function_ = DecisionFunction(means.T, np.zeros(len(means)))
        return self


class NearestMeanClassifier(MeanClassifier):
    """Predict the class whose mean is nearest, by Euclidean distance.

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
        scores = nearest_mean(super().fit(X, y).coef_)
        self.function_ = DecisionFunction(scores.weights, scores.offsets)
        return self


class AugmentedMeanClassifier(MeanClassifier):
    """DM's classifier (eq. 12–13), in which a class's mean is taken over all views of its images.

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
            The embeddings of `v` views of each image. By default, `X` is the only view.

        Returns
        -------
        self
            The fitted probe.
        """
        data = self._checked_examples(X, y)
        if views is not None:
            views, shape = check_array(views, allow_nd=True), data.points.shape
            if views.ndim != 3 or views.shape[::2] != shape:
                raise ValueError(f"views has shape {views.shape}, but X has shape {shape}.")
            data = Labelled(views.mean(axis=1, dtype=np.float64), data.labels)
        return self._fit_means(data)


class KNNClassifier(Classifier):
    """A majority vote of the nearest training points, by Euclidean distance.

    Parameters
    ----------
    n_neighbors : int, default=5
        The number of neighbours that vote. Ties go to the first class.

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
        """Store the training points.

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
        data, k = self._checked_examples(X, y), len(self.classes_)
        self.function_ = DecisionFunction(
            np.eye(k), np.zeros(k), None, None, data.points, data.labels, self.n_neighbors
        )
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute the fraction of the votes that each class gets.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            In the order of `classes_`.
        """
        return self._logits(X)


class LinearProbe(AffineProbe):
    """Logistic regression on points that are centred and scaled to an average variance of 1.

    Parameters
    ----------
    C : float, optional
        The inverse strength of the penalty. By default it is chosen by the log loss on held-out
        training points.
    random_state : int or None, default=0
        The seed that decides which points are held out.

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

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose the penalty, and fit the weights.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.
        y : array-like of shape (n,)
            Their labels.
        groups : array-like of shape (n,), optional
            The group of each row, such as its slide. The penalty is then chosen on held-out groups.

        Returns
        -------
        self
            The fitted probe.
        """
        data = self._checked_examples(X, y).with_groups(groups)
        self._require_two_classes()
        points, labels = data.points, data.labels
        centre = points.mean(axis=0)
        scale = float(np.sqrt(points.var(axis=0).mean())) or 1.0
        points = (points - centre) / scale
        # It would warn of slow convergence, and take few labels of many classes for a regression.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            self.C_ = self.C or self._chosen_c(replace(data, points=points))
            model = LogisticRegression(C=self.C_, max_iter=500).fit(points, labels)
        weights, offsets = model.coef_.astype(float), model.intercept_.astype(float)
        if len(weights) == 1:
            weights, offsets = weights * [[-0.5], [0.5]], offsets * [-0.5, 0.5]
        weights = weights.T / scale
        self.function_ = DecisionFunction(weights, offsets - centre @ weights)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute the probability of each class.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            In the order of `classes_`.
        """
        return softmax(self._logits(X))

    def _chosen_c(self, data: Labelled) -> float:
        rng, points, labels = np.random.default_rng(self.random_state), data.points, data.labels
        folds = data.folds(5, rng, _MOST_ROWS_TO_CHOOSE_WITH)[:5]
        if len(labels) >= _ENOUGH_FOR_ONE_FOLD:  # But one group is not like the next.
            folds = folds[: 1 if data.groups is None else 3]
        models = [LogisticRegression(max_iter=100, warm_start=True) for _ in folds]
        best, least = _UNVALIDATED_C, np.inf
        for candidate in _C_CANDIDATES if folds else ():
            loss = 0.0
            for model, (train, held) in zip(models, folds, strict=True):
                model.set_params(C=candidate).fit(points[train], labels[train])
                own = np.arange(len(held)), np.searchsorted(model.classes_, labels[held])
                probabilities = model.predict_proba(points[held])[own]
                loss -= np.log(probabilities + 1e-12).sum()
            if loss >= least:  # The loss has one valley, and weaker penalties are slower to fit.
                break
            best, least = candidate, loss
        return best


PROBES: dict[str, type[Classifier]] = {
    "mean": MeanClassifier,
    "nearest-mean": NearestMeanClassifier,
    "augmented-mean": AugmentedMeanClassifier,
    "knn": KNNClassifier,
    "linear": LinearProbe,
}


def fit_probe(name: str, data: Labelled, views: np.ndarray | None, seed: int | None) -> Classifier:
    if name == "augmented-mean":
        return AugmentedMeanClassifier().fit(data.points, data.labels, views)
    if name == "linear":
        return LinearProbe(random_state=seed).fit(data.points, data.labels, data.groups)
    return PROBES[name]().fit(data.points, data.labels)
