"""What scikit-learn expects of every probe."""

import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from ferryman.stats.vectors import row_blocks

_FLOATS = (np.float64, np.float32)


class Probe(ClassifierMixin, BaseEstimator):
    """Predicts the class with the highest score. Ties go to the first class."""

    def predict(self, X: Any) -> np.ndarray:
        """The class with the highest score.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n,)
            Labels from `classes_`.
        """
        points = self._queries(X)
        blocks = row_blocks(len(points), len(self.classes_))
        return self.classes_[np.concatenate([self._scores(points[b]).argmax(1) for b in blocks])]

    def _scores(self, points: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _examples(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Checked points, and their labels as positions in `classes_`."""
        points, y = validate_data(self, X, y, dtype=_FLOATS)
        # It takes few labels of many classes for a regression target, and would say so.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return points, labels

    def _queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=_FLOATS, reset=False)


class AffineProbe(Probe):
    """Scores are `X @ coef_.T + intercept_`, with one row of `coef_` a class."""

    coef_: np.ndarray
    intercept_: np.ndarray

    def decision_function(self, X: Any) -> np.ndarray:
        """Each class's score.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            For two classes, only the second's lead, of shape (n,).
        """
        scores = self._scores(self._queries(X))
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def _scores(self, points: np.ndarray) -> np.ndarray:
        return points @ self.coef_.T + self.intercept_
