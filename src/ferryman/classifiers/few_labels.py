"""The classifier behind `fit`, which chooses a method by cross-validation and calibrates it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.classifiers.base import Classifier, Labelled
from ferryman.classifiers.comparison import is_clear_gain
from ferryman.classifiers.decision import DecisionFunction
from ferryman.classifiers.probes import PROBES, LinearProbe, fit_probe
from ferryman.classifiers.self_training import MOST_CLASSES
from ferryman.classifiers.semi_supervised import (
    RIDGE_INVERSE_TEMPERATURE,
    DiscriminantClassifier,
    SelfTrainingRidge,
)
from ferryman.classifiers.validation import Validation
from ferryman.core.groups import FEWEST_GROUPS
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import sample_rows
from ferryman.stats.calibration import brier_scores, calibrated, fit_inverse_temperature
from ferryman.stats.folds import sample_every_class
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.vectors import softmax
from ferryman.stats.whitening import directions

_FOLDS, _MOST_ROWS, _MOST_SCORES = 5, 5_000, 10_000_000
_FEWEST_TO_ADAPT_TO = 10
_LABELS_PER_CLASS_FOR_LINEAR = 20  # Among very many classes, fewer do not repay its time.
_MANY_LABELS_PER_CLASS = 100
_RARE, _RARE_SLOPE = 0.25, 2.5  # Below this part of the mean size, a class gains weight gradually.


@dataclass(frozen=True)
class _Candidate:
    """A method that is fitted on all labels, and can be fitted again on some rows of them.

    `on_rows` takes the labelled rows to train on, and the rows that are held out from it.
    """

    whole: DecisionFunction
    on_rows: Callable[[np.ndarray, np.ndarray], DecisionFunction]
    usual_inverse_temperature: float | None = None


class FewLabelClassifier(Classifier):
    """A calibrated classifier that also learns from unlabelled rows. It is what `fit` uses.

    It cross-validates self-trained ridge regression, the nearest class mean and logistic
    regression. It keeps the first, unless a later one is better by more than a standard error.
    With 100 labels in every class, logistic regression comes first, unless there are groups.

    Parameters
    ----------
    probe : {'mean', 'nearest-mean', 'augmented-mean', 'knn', 'linear'}, optional
        Fit only this probe, on the labelled rows.
    balanced : bool, default=False
        Give every class the same weight. By default, only classes with under a quarter of the mean
        number of labels gain weight.
    random_state : int or None, default=0
        The seed for the folds and for any subsampling.

    Attributes
    ----------
    classes_ : ndarray of shape (k,)
        The labels that `fit` saw.
    method_ : str
        The method that was chosen.
    cv_scores_ : dict of str to float
        The cross-validated accuracy of each method, or its mean recall if `balanced` is set. It
        is empty if no label of `y` could be held out.

    Examples
    --------
    >>> points = [[9, 0], [8, 1], [0, 9], [1, 8], [7, 1], [1, 7]]
    >>> classifier = ferryman.probes.FewLabelClassifier().fit(points, [0, 0, 1, 1, -1, -1])
    >>> classifier.predict([[5, 1], [0, 5]]).tolist()
    [0, 1]
    """

    def __init__(
        self, probe: str | None = None, balanced: bool = False, random_state: int | None = 0
    ) -> None:
        self.probe = probe
        self.balanced = balanced
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        source: tuple[Any, ...] | None = None,
        views: Any = None,
        groups: Any = None,
        unrefined_width: int | None = None,
    ) -> Self:
        """Choose a method, fit it, and calibrate its probabilities on held-out labels.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.
        y : array-like of shape (n,)
            Their labels, with -1 for an unlabelled row. If the only values are -1 and 1, and there
            is no `source`, they are taken as two classes.
        source : tuple of array-like, optional
            Embeddings from another domain, their labels, and optionally their groups. With it, `y`
            may be -1 throughout.
        views : array-like of shape (n, v, d), optional
            Embeddings of several views of each image, for the probe 'augmented-mean'.
        groups : array-like of shape (n,), optional
            The group of each row, such as its slide. Whole groups are then held out, so that the
            scores and the probabilities are those for new groups. It needs three with labels.
        unrefined_width : int, optional
            For a refined encoder, how many leading columns are the network's own output. Only
            those then decide which rows are near duplicates.

        Returns
        -------
        self
            The fitted classifier.
        """
        if self.probe not in (None, *PROBES):
            raise ValueError(f"probe is {self.probe!r}. Use None or one of {list(PROBES)}.")
        target, others = self._checked_partly_labelled(X, y, source)
        self._require_two_classes()
        target = replace(target.with_groups(groups), unrefined_width=unrefined_width)
        others = others and replace(others, unrefined_width=unrefined_width)
        if target.groups is not None and 0 < len({*target.groups[target.known]}) < FEWEST_GROUPS:
            raise ValueError(f"The labels come from fewer than {FEWEST_GROUPS} groups.")
        known, unlabelled = target.known, np.flatnonzero(target.labels == UNLABELLED)
        unlabelled = unlabelled[sample_rows(len(unlabelled), _MOST_ROWS, self._rng())]
        self.cv_scores_: dict[str, float] = {}
        self.validation_: Validation | None = None  # Of the source, if the target has no labels.
        self.unrelated_: str | None = None
        if len(known) or others is None:
            data = target.take(np.concatenate([known, unlabelled]))
            views = None if views is None else np.asarray(views)[known]
            self._choose(self._candidates(data, others, views), data)
        elif self.probe or len(target) < _FEWEST_TO_ADAPT_TO or len(others) == len(self.classes_):
            name = self.probe or "linear"
            self._choose({name: self._probe(name, others, None)}, others)
            self.cv_scores_ = {}
        else:
            self._adapt(others, target.take(unlabelled))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Compute the calibrated probability of each class.

        Parameters
        ----------
        X : array-like of shape (n, d)
            Embeddings.

        Returns
        -------
        ndarray of shape (n, k)
            The columns are in the order of `classes_`.
        """
        return softmax(self._logits(X))

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.random_state)

    def _weights(self, labels: np.ndarray) -> np.ndarray:
        """Each label's weight in the decision. A rare class has as much as an average class."""
        counts = np.bincount(labels)
        if self.balanced:
            return 1 / counts[labels]
        sizes = counts[labels] / counts[counts > 0].mean()
        lifted = np.minimum(1 / sizes, (_RARE / sizes) ** _RARE_SLOPE).clip(1)
        return np.ones(len(labels)) if self.probe else lifted

    def _candidates(
        self, data: Labelled, source: Labelled | None, views: np.ndarray | None
    ) -> dict[str, _Candidate]:
        """In the order of preference, which starts with the one that uses all the data."""
        labelled, k = data.take(data.known), len(self.classes_)
        if self.probe:
            return {self.probe: self._probe(self.probe, labelled, views)}
        found, n, few_classes = {}, len(labelled), k <= MOST_CLASSES
        if source is not None:
            some = source.take(sample_every_class(source.labels, _MOST_ROWS, self._rng()))
            found["adapted"] = self._semi_supervised(data, some)
        if len(np.unique(labelled.labels)) > 1:
            name = "self-trained" if n < len(data) else "ridge"
            found[name if few_classes else "discriminant"] = self._semi_supervised(data, None)
            found["nearest-mean"] = self._probe("nearest-mean", labelled, None)
            if few_classes or _LABELS_PER_CLASS_FOR_LINEAR * k <= n <= 5 * _MOST_SCORES / k:
                found["linear"] = self._probe("linear", labelled, None)
        # Ridge regression drops minor directions, which so many labels can make use of.
        many = np.bincount(labelled.labels, minlength=k).min() >= _MANY_LABELS_PER_CLASS
        if many and "linear" in found and source is None and data.groups is None:
            found = {"linear": found["linear"]} | found
        return found

    def _semi_supervised(self, data: Labelled, source: Labelled | None) -> _Candidate:
        k, others = len(self.classes_), (source.points, source.labels) if source else None

        def fitted(part: Labelled) -> SelfTrainingRidge | DiscriminantClassifier:
            if k > MOST_CLASSES:
                return DiscriminantClassifier().fit(part.points, part.labels, others)
            ridge = SelfTrainingRidge(len(part.known) < len(part), self.random_state)
            return ridge.fit(part.points, part.labels, others, part.groups)

        def on_rows(rows: np.ndarray, held: np.ndarray) -> DecisionFunction:
            if data.groups is None:
                labels = np.full(len(data), UNLABELLED)
                labels[rows] = np.searchsorted(whole.classes_, data.labels[rows])
                return whole.refitted(labels).among(whole.classes_, k)
            # A new group's images will not have been there to learn from, even without labels.
            unlabelled = (data.labels == UNLABELLED) & ~np.isin(data.groups, data.groups[held])
            part = fitted(data.take(np.append(rows, np.flatnonzero(unlabelled))))
            return part.function_.among(part.classes_, k)

        whole, usual = fitted(data), RIDGE_INVERSE_TEMPERATURE if k <= MOST_CLASSES else None
        return _Candidate(whole.function_.among(whole.classes_, k), on_rows, usual)

    def _probe(self, name: str, data: Labelled, views: np.ndarray | None) -> _Candidate:
        whole = fit_probe(name, data, views, self.random_state)

        def finished(probe: Classifier, labels: np.ndarray) -> DecisionFunction:
            function, counts = probe.function_, np.bincount(labels)[probe.classes_]
            if self.balanced and name == "knn":
                function = replace(function, weights=np.diag(counts.min() / counts))
            elif name == "linear":  # The means do not depend on the priors.
                totals = np.bincount(labels, self._weights(labels))[probe.classes_]
                function = replace(function, offsets=function.offsets + np.log(totals / counts))
            return function.among(probe.classes_, len(self.classes_))

        def on_rows(rows: np.ndarray, _: np.ndarray) -> DecisionFunction:
            part = data.take(rows)
            if isinstance(whole, LinearProbe):  # Its penalty is not chosen again.
                return finished(LinearProbe(whole.C_).fit(part.points, part.labels), part.labels)
            own_views = None if views is None else views[rows]
            return finished(fit_probe(name, part, own_views, self.random_state), part.labels)

        return _Candidate(finished(whole, data.labels), on_rows)

    def _choose(self, candidates: dict[str, _Candidate], data: Labelled) -> None:
        """The labelled rows of `data` come first."""
        labelled, rng = data.take(data.known), self._rng()
        points, labels = labelled.points, labelled.labels
        most = _MOST_SCORES // len(self.classes_) // _FOLDS
        folds = [
            (train, held[sample_rows(len(held), most, rng)])
            for train, held in labelled.folds(_FOLDS, rng, _MOST_ROWS)
        ]
        rows = np.concatenate([held for _, held in folds] or [[]]).astype(int)
        truth = labels[rows]
        weights = self._weights(truth) if folds else np.ones(0)
        counted = weights if self.balanced else np.ones(len(rows))
        groups = None if labelled.groups is None else labelled.groups[rows]
        chosen, factors, losses, validations = next(iter(candidates)), {}, {}, {}
        for name, candidate in candidates.items() if folds else ():
            scores = np.concatenate(
                [candidate.on_rows(train, held).logits(points[held]) for train, held in folds]
            )
            usual = candidate.usual_inverse_temperature
            factors[name] = fit_inverse_temperature(scores, truth, usual, weights)
            probabilities = calibrated(scores, factors[name])
            losses[name], confidence = brier_scores(probabilities, truth), probabilities.max(axis=1)
            validations[name] = Validation(
                rows, truth, scores.argmax(axis=1), confidence, counted, groups
            )
            if is_clear_gain(losses[chosen] - losses[name], weights, groups):
                chosen = name
        best = candidates[chosen]
        if not (factor := factors.get(chosen, best.usual_inverse_temperature)):
            some = sample_rows(len(labels), _FOLDS * most, rng)
            factor = fit_inverse_temperature(best.whole.logits(points[some]), labels[some])
        self.method_, self.function_ = chosen, best.whole.scaled(factor)
        self.validation_ = validations.get(chosen)
        self.cv_scores_ = {name: each.accuracy for name, each in validations.items()}
        if len(labelled) < len(data) and chosen in ("adapted", "self-trained"):
            labelled = data
            labels = np.concatenate([labels, self.function_.predict(data.points[len(labels) :])])
        self.detector_ = NoveltyDetector.around(labelled.unrefined, labels, labelled.groups)

    def _adapt(self, source: Labelled, unlabelled: Labelled) -> None:
        """Without a target label nothing is verified, and calibration rests on an estimate."""
        target = unlabelled.points
        space, seed = directions(target.shape[1]), self.random_state
        seed = int(self._rng().integers(2**31)) if seed is None else seed
        model = SourceModel(space(source.points), source.labels, seed, source.groups)
        adapted = Adapted(model, space(target), seed)
        scores = adapted.classifier
        scores = scores if self.balanced else scores.with_priors(adapted.priors)
        function = DecisionFunction(scores.weights, scores.offsets, space.centre, space.axes)
        self.method_, self.function_ = "adapted", function.scaled(adapted.sharpness)
        self.unrelated_ = adapted.unrelated
        if adapted.change is Change.NONE:
            self.detector_ = NoveltyDetector.around(source.unrefined, source.labels, source.groups)
        else:
            self.detector_ = NoveltyDetector.around(
                unlabelled.unrefined, self.function_.predict(target)
            )
        held_out = softmax(model.held_out + (0 if self.balanced else np.log(model.priors)))
        answers = held_out.argmax(axis=1), held_out.max(axis=1)
        counted = self._weights(model.labels) if self.balanced else np.ones(len(model.labels))
        self.validation_ = Validation(model.rows, model.labels, *answers, counted)
