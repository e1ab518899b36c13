"""The linear probe."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from ferryman.probes.base import AffineProbe
from ferryman.stats.folds import stratified_folds
from ferryman.stats.vectors import softmax

_CANDIDATES = (0.001, 0.01, 0.1, 1.0, 10.0, 100.0)
_UNVALIDATED_C = 1.0
_MOST_ROWS_TO_CHOOSE_WITH = 10_000
_ENOUGH_FOR_ONE_FOLD = 1_000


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
