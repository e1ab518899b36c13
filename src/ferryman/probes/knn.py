"""The k-nearest-neighbour probe."""

from typing import Any, Self

import numpy as np

from ferryman.probes.base import Probe
from ferryman.stats.neighbours import nearest, vote_shares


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
