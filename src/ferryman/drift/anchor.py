"""How the judge's expectation of the audited classifier compares with the truth, on the source."""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.classifiers.adaptation.unsupervised import Adapted
from ferryman.drift.reading import chance_of
from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.duplicates import effective_size
from ferryman.stats.vectors import softmax

_SIGNIFICANT = 3.0  # Standard errors.
_NEARLY_PERFECT = 0.995
_CLEAR_EXCESS, _WORTH_A_WARNING = 0.03, 0.08


@dataclass(frozen=True)
class Outcomes:
    """The audited classifier on some of the judge's rows: its classes there, and its margins.

    `fair` tells whether it is known not to have been trained on them.
    """

    rows: np.ndarray
    predicted: np.ndarray
    margins: np.ndarray
    fair: bool


@dataclass(frozen=True)
class Anchor:
    """`accuracy` is `excess` above what the judge expects, give or take `error`.

    A classifier that learnt from other images knows things that the judge does not. One that is
    `suspect` knows so much more that it may have learnt from these, and one that has `memorised`
    them surely has. Its figures are then the judge's own.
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
                "The classifier seems to have been trained on the source's images, since it does "
                "far better there than its features allow. Its accuracy there is not used."
            ]
        if self.suspect and self.excess > _WORTH_A_WARNING:
            return [
                "The classifier does better on the source than its features explain. If it was "
                "trained on those images, its accuracy there is too high, and so is the estimate."
            ]
        return []


def anchor(adapted: Adapted, outcomes: Outcomes | None, margins: np.ndarray | None) -> Anchor:
    """`margins` are the classifier's on the target, if that looks just as the source does."""
    if outcomes is None:
        return _of_the_judge(adapted, memorised=False)
    found, weights = _compared(adapted, outcomes.rows, outcomes.predicted)
    if outcomes.fair or found.excess <= _SIGNIFICANT * found.error:
        return found
    surer = 0.0
    if margins is not None:
        ranks = weighted_ranks(outcomes.margins, weights, margins)
        surer = (0.5 - ranks.mean()) / np.sqrt((1 / len(adapted.points) + 1 / found.size) / 12)
    if surer > _SIGNIFICANT or (found.accuracy > _NEARLY_PERFECT and found.excess > _CLEAR_EXCESS):
        return _of_the_judge(adapted, memorised=True)
    return replace(found, suspect=True)


def _of_the_judge(adapted: Adapted, memorised: bool) -> Anchor:
    logits = adapted.source.held_out + np.log(adapted.shares)
    found, _ = _compared(adapted, np.arange(len(logits)), logits.argmax(axis=1))
    error = float(np.hypot(found.error, max(0.015, abs(found.excess))))
    return Anchor(found.accuracy, 0.0, error, found.size, memorised=memorised)


def _compared(
    adapted: Adapted, rows: np.ndarray, predicted: np.ndarray
) -> tuple[Anchor, np.ndarray]:
    """And the weights that give these rows the target's class shares."""
    source = adapted.source
    probabilities = softmax(source.held_out[rows] + np.log(adapted.shares).astype(np.float32))
    truth = source.true_classes()[rows] * (adapted.shares / source.shares).astype(np.float32)
    weights = truth.sum(axis=1, dtype=float)
    correct = chance_of(truth, predicted) / weights
    surprise, size = correct - chance_of(probabilities, predicted), effective_size(weights)
    excess = float(np.average(surprise, weights=weights))
    error = float(np.sqrt(np.average((surprise - excess) ** 2, weights=weights) / size))
    return Anchor(float(np.average(correct, weights=weights)), excess, error, size), weights
