"""Which predictions go to a person, so that the others are rarely wrong."""

import math
from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.validation import Validation
from ferryman.stats.risk_control import (
    labels_factor,
    lowest_rates,
    risk_coverage_curve,
    widest_selection,
)

REVIEW_FILE, REVIEW_TITLE = "review.png", "Error against coverage"
EVERYTHING = 2.0  # A threshold that no confidence reaches.


@dataclass(frozen=True)
class CurvePoint:
    """The held-out `error` on the most confident `coverage`, and the rate that can be promised."""

    coverage: float
    error: float
    promised: float


@dataclass(frozen=True)
class Review:
    """A prediction is reviewed if it is novel, or its confidence is below `threshold`.

    `share` of the held-out images would be, and the others had this `error`. If `max_error` cannot
    be promised, then all are reviewed, and about `more_labels` would be needed, if any would do.
    """

    max_error: float
    threshold: float
    share: float
    error: float | None
    more_labels: int | None
    curve: list[CurvePoint]

    @classmethod
    def of(cls, validation: Validation, novel: np.ndarray, max_error: float) -> "Review":
        confidence = np.where(novel, 0.0, validation.confidence)
        tested = risk_coverage_curve(confidence, ~validation.correct, validation.groups)
        points = zip(tested, lowest_rates(tested).tolist(), strict=True)
        curve = [CurvePoint(s.coverage, s.error.value, rate) for s, rate in points if s.coverage]
        if found := widest_selection(tested, max_error):
            return cls(max_error, found.threshold, 1 - found.coverage, found.error.value, 0, curve)
        factor = labels_factor(tested, max_error)
        more = None if factor is None else _rounded_up((factor - 1) * len(confidence))
        return cls(max_error, EVERYTHING, 1.0, None, more, curve)


def _rounded_up(count: float) -> int:
    step = 10 ** max(1, int(math.log10(max(1, count))) - 1)
    return step * math.ceil(count / step)
