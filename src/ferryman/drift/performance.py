"""The audited classifier: its scores on any set, and how it performs on the source."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import relabel
from ferryman.core.samples import Samples
from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.duplicates import effective_size
from ferryman.stats.vectors import (
    class_means,
    fresh_point_factor,
    nearest_mean,
    row_blocks,
    softmax,
    squared_distances,
)
from ferryman.theory.points import LabelledPoints

FEWEST = 10  # Images, for any estimate.
_NEVER = -1e4  # Stands for a score of minus infinity, which no mean survives.
_SIGNIFICANT = 3.0  # Standard errors.
_NEARLY_PERFECT = 0.995
_CLEAR_LEAD = 0.03


@dataclass(frozen=True)
class ClassScores:
    """A classifier's scores on one set. With many classes they would not all fit in memory.

    `of_rows` computes them. A class that is never predicted scores minus infinity.
    """

    of_rows: Callable[[np.ndarray], np.ndarray]
    n: int
    n_classes: int

    @classmethod
    def from_logits(cls, data: Embeddings, names: list[str]) -> "ClassScores":
        logits = np.asarray(data.logits)
        columns = relabel(np.arange(logits.shape[1]), data.logit_names, names)

        def of_rows(rows: np.ndarray) -> np.ndarray:
            placed = np.full((len(rows), len(names)), -np.inf)
            placed[:, columns] = logits[rows]
            return placed

        return cls(of_rows, len(data), len(names))

    @classmethod
    def from_means(cls, means: np.ndarray, points: np.ndarray, n_classes: int) -> "ClassScores":
        """The scores of the nearest of `means`, which are those of the first classes."""
        classifier = nearest_mean(means) * 2

        def of_rows(rows: np.ndarray) -> np.ndarray:
            placed = np.full((len(rows), n_classes), -np.inf)
            placed[:, : len(means)] = classifier(points[rows].astype(float))
            return placed

        return cls(of_rows, len(points), n_classes)

    @classmethod
    def from_own_means(cls, source: LabelledPoints) -> "ClassScores":
        """The same for the source's own points, each of which is left out of its class's mean."""
        stretch = fresh_point_factor(source.counts)

        def of_rows(rows: np.ndarray) -> np.ndarray:
            found = -squared_distances(source.points[rows].astype(float), source.means)
            found[np.arange(len(rows)), source.labels[rows]] *= stretch[source.labels[rows]]
            found[:, source.counts == 0] = -np.inf
            return found

        return cls(of_rows, len(source), source.n_classes)

    @property
    def predicted(self) -> np.ndarray:
        return self._best[0]

    @property
    def margins(self) -> np.ndarray:
        """How far each best score leads the next."""
        return self._best[1]

    def take(self, rows: np.ndarray) -> "ClassScores":
        return ClassScores(lambda some: self.of_rows(rows[some]), len(rows), self.n_classes)

    def finite(self, rows: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """The scores of these rows and classes, with a very low one for minus infinity."""
        return np.nan_to_num(self.of_rows(rows)[:, classes], neginf=_NEVER)

    @cached_property
    def _best(self) -> tuple[np.ndarray, np.ndarray]:
        predicted, margins = np.empty(self.n, int), np.empty(self.n)
        for block in row_blocks(self.n, max(512, self.n_classes)):
            scores = self.of_rows(np.arange(self.n)[block])
            predicted[block], best = scores.argmax(axis=1), scores.max(axis=1)
            scores[np.arange(len(scores)), predicted[block]] = -np.inf
            margins[block] = best - scores.max(axis=1)
        return predicted, margins


@dataclass(frozen=True)
class SourcePredictions:
    """The classifier's `predicted` classes on the source, with -1 where none is held out.

    `held_out` says whether it is known not to have been trained on the others. If some predictions
    were `recalled` from its cross-validation, the `scores` of those images are still too good.
    """

    scores: ClassScores
    predicted: np.ndarray
    held_out: bool
    recalled: bool = False

    def take(self, rows: np.ndarray) -> "SourcePredictions":
        return replace(self, scores=self.scores.take(rows), predicted=self.predicted[rows])

    def accuracy(self, labels: np.ndarray, rows: np.ndarray | slice = slice(None)) -> float | None:
        counted = self.predicted[rows] >= 0
        return float((self.predicted == labels)[rows][counted].mean()) if counted.any() else None


@dataclass(frozen=True)
class Source:
    """The whole source, with the classifier's predictions if there are any."""

    samples: Samples
    side: LabelledPoints
    predictions: SourcePredictions | None


@dataclass(frozen=True)
class Calibration:
    """The classifier's `accuracy` on the source, for some class priors, measured on `size` images.

    That is `excess` above what the source's discriminant expects, with a standard `error`. A
    classifier that learnt from other images knows things that the discriminant does not. One that
    is `suspect` knows so much more that it may have been trained on the source. One that has
    `memorised` the source surely was, and the figures are then the discriminant's own.
    """

    accuracy: float
    excess: float
    error: float
    size: float
    suspect: bool = False
    memorised: bool = False

    @property
    def ratio(self) -> float:
        return self.accuracy / max(1e-3, self.accuracy - self.excess)

    @property
    def warnings(self) -> list[str]:
        if self.memorised:
            return [
                "The classifier seems to have been trained on the source images, because it does "
                "far better on them than their features allow. Its accuracy on them is not used."
            ]
        if self.suspect:
            return [
                "The classifier does better on the source images than their features explain. If "
                "it was trained on them, its accuracy is overestimated and a loss is noticed late. "
                "Use images that it was not trained on."
            ]
        return []


@dataclass(frozen=True)
class Performance:
    """How the classifier does on the points of a `SourceModel`. Monitors store these fields."""

    rows: np.ndarray  # The points whose predictions are known, with those and their margins.
    predicted: np.ndarray
    margins: np.ndarray
    held_out: bool  # Whether it is known not to have been trained on them.
    suspect: bool  # Whether it is clearly more accurate on them than the discriminant.
    accuracy: float
    size: int  # How many distinct images that was measured on.
    mean_logits: np.ndarray  # One row per true class.
    inverse_temperature: float  # It is 0 if the confidence on the source cannot be trusted.
    usual_error: float  # The mean of `error_probabilities`, and their standard deviation.
    error_deviation: float

    @classmethod
    def measure(
        cls,
        model: SourceModel,
        source: LabelledPoints,
        predictions: SourcePredictions | None,
    ) -> "Performance":
        """Without the classifier's `predictions`, the discriminant's own stand in."""
        logits, k = model.held_out + np.log(model.priors), model.n_classes
        nothing, best = np.zeros(0, int), logits.argmax(axis=1)
        errors = error_probabilities(best, logits, None)
        found = cls(
            *(nothing, nothing, np.zeros(0), False, False, float((best == model.labels).mean())),
            *(len(best), np.zeros((k, 0)), 0.0, float(errors.mean()), float(errors.std())),
        )
        if predictions is None:
            return found
        rows = np.flatnonzero(predictions.predicted[model.rows] >= 0)
        if len(rows) < FEWEST:
            return found
        given, labels = model.rows[rows], model.labels[rows]
        predicted = positions(predictions.predicted[given], source.classes)
        margins = predictions.scores.margins[given]
        found = replace(found, rows=rows, predicted=predicted, margins=margins, size=len(rows))
        lead = (predicted == labels).astype(float) - (best[rows] == labels)
        leads = lead.mean() > max(_CLEAR_LEAD, _SIGNIFICANT * lead.std() / np.sqrt(len(lead)))
        held_out = predictions.held_out
        found = replace(found, held_out=held_out, suspect=bool(leads and not held_out))
        calibration, own = found.calibration(model, model.priors), None
        if not calibration.memorised:
            found = replace(found, accuracy=predictions.accuracy(source.labels) or 0.0)
        if not (predictions.recalled or found.suspect or calibration.memorised):
            own = predictions.scores.finite(given, source.classes)
            factor = fit_inverse_temperature(
                predictions.scores.of_rows(given), source.labels[given]
            )
            means = own.mean(axis=0) + class_means(own - own.mean(axis=0), labels, k)
            found = replace(found, mean_logits=means.astype(np.float32), inverse_temperature=factor)
            own *= factor
        errors = error_probabilities(predicted, logits[rows], own)
        return replace(found, usual_error=float(errors.mean()), error_deviation=float(errors.std()))

    def calibration(
        self, model: SourceModel, priors: np.ndarray, margins: np.ndarray | None = None
    ) -> Calibration:
        """`margins` are the classifier's on a target, if that looks just like the source."""
        if not len(self.rows):
            # Only means are known. The classifier's own calibrated confidence, if it is a half of
            # `usual_error`, is about its accuracy, so all of the gap is in the other half.
            excess = (self.accuracy + self.usual_error - 1) * (2 if self.inverse_temperature else 1)
            best = (model.held_out + np.log(model.priors)).argmax(axis=1)
            found = _of_the_discriminant(model, priors)
            accuracy = found.accuracy + self.accuracy - float((best == model.labels).mean())
            return replace(found, accuracy=float(np.clip(accuracy, 0, 1)), excess=excess)
        found, weights = _reweighted(model, priors, self.rows, self.predicted)
        if self.held_out or found.excess <= _SIGNIFICANT * found.error:
            return found
        surer = 0.0
        if margins is not None:
            ranks = weighted_ranks(self.margins, weights, margins)
            surer = (0.5 - ranks.mean()) / np.sqrt((1 / len(margins) + 1 / found.size) / 12)
        perfect = found.accuracy > _NEARLY_PERFECT and found.excess > _CLEAR_LEAD
        if surer > _SIGNIFICANT or perfect:
            return replace(_of_the_discriminant(model, priors), memorised=True)
        return replace(found, suspect=self.suspect)


def positions(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position among the sorted `classes`, or -1."""
    return np.where(np.isin(labels, classes), np.searchsorted(classes, labels), -1)


def probability_of(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's probability of its class, which is 0 for the class -1."""
    return np.where(classes >= 0, probabilities[np.arange(len(classes)), classes], 0.0)


def error_probabilities(
    predicted: np.ndarray, discriminant: np.ndarray, own: np.ndarray | None
) -> np.ndarray:
    """The probability that each prediction is wrong, from two sets of calibrated logits.

    The discriminant's notice more, and the classifier's `own` are steadier, so each counts half.
    """
    logits = [discriminant] if own is None else [discriminant, own]
    return 1 - np.mean([probability_of(softmax(each), predicted) for each in logits], axis=0)


def _of_the_discriminant(model: SourceModel, priors: np.ndarray) -> Calibration:
    best = (model.held_out + np.log(priors)).argmax(axis=1)
    found, _ = _reweighted(model, priors, np.arange(len(best)), best)
    error = float(np.hypot(found.error, max(0.015, abs(found.excess))))
    return Calibration(found.accuracy, 0.0, error, found.size)


def _reweighted(
    model: SourceModel, priors: np.ndarray, rows: np.ndarray, predicted: np.ndarray
) -> tuple[Calibration, np.ndarray]:
    """The calibration on these rows, and the weights that give them the class `priors`."""
    probabilities = softmax(model.held_out[rows] + np.log(priors).astype(np.float32))
    truth = model.true_classes()[rows] * (priors / model.priors).astype(np.float32)
    weights = truth.sum(axis=1, dtype=float)
    correct, size = probability_of(truth, predicted) / weights, effective_size(weights)
    residuals = correct - probability_of(probabilities, predicted)
    excess = float(np.average(residuals, weights=weights))
    error = float(np.sqrt(np.average((residuals - excess) ** 2, weights=weights) / size))
    return Calibration(float(np.average(correct, weights=weights)), excess, error, size), weights
