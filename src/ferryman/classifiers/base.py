"""What all of the scikit-learn classifiers share. They differ only in how they are fitted."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    check_X_y,
    column_or_1d,
    validate_data,
)

from ferryman.classifiers.decision import DecisionFunction
from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import usable_codes
from ferryman.core.labels import UNLABELLED
from ferryman.stats.dependence import renumbered
from ferryman.stats.folds import stratified_folds

_FLOATS = (np.float64, np.float32)


@dataclass(frozen=True, eq=False)
class Labelled:
    """Points with their positions in an estimator's `classes_`, or -1 for no label."""

    points: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None  # One code per point, if there are enough to hold some out.
    unrefined_width: int | None = None

    @classmethod
    def of(cls, data: Embeddings) -> "Labelled":
        groups = usable_codes(data.samples.groups)
        return cls(data.embeddings, data.labels, groups, data.unrefined.width)

    @property
    def unrefined(self) -> np.ndarray:
        return self.points[:, : self.unrefined_width]

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Labelled":
        groups = None if self.groups is None else self.groups[rows]
        return Labelled(self.points[rows], self.labels[rows], groups, self.unrefined_width)

    def folds(
        self, count: int, rng: np.random.Generator, most: int | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Training and held-out rows, for points that all have labels."""
        return stratified_folds(self.labels, count, rng, most, self.unrefined, self.groups)

    def with_groups(self, groups: Any) -> "Labelled":
        """Check a user's `groups`, which may be of any type."""
        if groups is None:
            return self
        check_consistent_length(self.labels, groups := column_or_1d(groups))
        return replace(
            self, groups=renumbered(groups.astype(str) if groups.dtype == object else groups)
        )

    @property
    def known(self) -> np.ndarray:
        """The rows that have a label."""
        return np.flatnonzero(self.labels != UNLABELLED)


class Classifier(ClassifierMixin, BaseEstimator):
    """A subclass's `fit` sets `classes_` and `function_`."""

    classes_: np.ndarray
    function_: DecisionFunction

    def predict(self, X: Any) -> np.ndarray:
        """Predict the class with the highest score. Ties go to the first class.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n,)
            Labels from `classes_`.
        """
        points = self._checked_queries(X)
        return self.classes_[self.function_.predict(points)]

    def _logits(self, X: Any) -> np.ndarray:
        points = self._checked_queries(X)
        return self.function_.logits(points)

    def _checked_queries(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, dtype=_FLOATS, reset=False)

    def _checked_examples(self, X: Any, y: Any) -> Labelled:
        points, y = validate_data(self, X, y, dtype=_FLOATS)
        return Labelled(points, self._encoded(y))

    def _checked_partly_labelled(
        self, X: Any, y: Any, source: tuple[Any, ...] | None
    ) -> tuple[Labelled, Labelled | None]:
        """The target and the source. In `y`, -1 and None mark a row without a label."""
        points, y = validate_data(self, X, y, dtype=_FLOATS)
        unlabelled = np.array([each is None or each in (UNLABELLED, "-1") for each in y.tolist()])
        if source is None and y.dtype.kind in "if" and (y[~unlabelled] == 1).all():
            unlabelled[:] = False  # Beside 1 alone, -1 is the other class.
        given = y[~unlabelled]
        if given.dtype == object and all(isinstance(each, int) for each in given):
            given = given.astype(int)
        labels = np.full(len(y), UNLABELLED)
        if source is None:
            labels[~unlabelled] = self._encoded(given)
            return Labelled(points, labels), None
        others, theirs = check_X_y(*source[:2], dtype=_FLOATS)
        if others.shape[1] != points.shape[1]:
            raise ValueError(
                f"The source has {others.shape[1]} features, but X has {points.shape[1]}."
            )
        encoded = self._encoded(np.concatenate([given, theirs]) if len(given) else theirs)
        labels[~unlabelled] = encoded[: len(given)]
        groups = source[2] if source[2:] else None
        return Labelled(points, labels), Labelled(others, encoded[len(given) :]).with_groups(groups)

    def _encoded(self, y: np.ndarray) -> np.ndarray:
        # It takes few labels of many classes for a regression target, and would say so.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        return labels

    def _require_two_classes(self) -> None:
        if len(self.classes_) < 2:
            raise ValueError(
                f"The labels hold only one class, or none. A {type(self).__name__} needs two."
            )
