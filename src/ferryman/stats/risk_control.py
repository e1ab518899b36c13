"""A confidence above which predictions are wrong at most at a chosen rate.

It follows "Learn then Test: Calibrating Predictive Algorithms to Achieve Risk Control". Thresholds
are tested in a fixed sequence, from strict to lenient, until one fails. A strict threshold may fail
just for lack of images, so there are several starts, which share the allowed probability of a miss.
"""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.stats.intervals import Proportion

MISS = 0.1  # How often the true error may exceed the rate.
_COVERAGES = np.arange(4, 41) / 40
_STARTS = 0.1, 0.4, 0.8
_UNSEEN_ERROR = 0.25  # Among the confident predictions for a group of an unseen kind.
_FACTORS = np.geomspace(1.1, 100, 80)  # On the number of labels.


@dataclass(frozen=True)
class Selection:
    """The fraction `coverage` of the images reaches `threshold`, and has this `error`."""

    threshold: float
    coverage: float
    error: Proportion

    @property
    def upper_limit(self) -> float:
        """With few groups, the next one may be unlike them all, which no variance shows."""
        return min(
            1.0, self.error.interval(MISS / len(_STARTS))[1] + _UNSEEN_ERROR / self.error.freedom
        )


def risk_coverage_curve(
    confidence: np.ndarray, wrong: np.ndarray, groups: np.ndarray | None
) -> list[Selection]:
    """One selection per coverage that is tested. A confidence of 0 is never selected."""
    curve, overall = [], Proportion.of(wrong, groups=groups)
    for threshold in np.quantile(confidence, 1 - _COVERAGES, method="higher").clip(1e-9).tolist():
        taken = confidence >= threshold
        error = Proportion(1.0, 1.0)
        if taken.any() and groups is None:
            error = Proportion.of(wrong[taken])
        elif groups is not None and len(np.unique(groups[taken])) > 1:
            error = Proportion.of(wrong[taken], None, groups[taken], overall.correlation)
        curve.append(Selection(threshold, float(taken.mean()), error))
    return curve


def lowest_rates(curve: list[Selection]) -> np.ndarray:
    """For each selection, the lowest rate at which some sequence of tests gets as far as it."""
    limits, lowest = np.array([each.upper_limit for each in curve]), np.ones(len(curve))
    for start in np.searchsorted(_COVERAGES, _STARTS):
        lowest[start:] = np.minimum(lowest[start:], np.maximum.accumulate(limits[start:]))
    return lowest


def widest_selection(curve: list[Selection], rate: float) -> Selection | None:
    """The largest coverage whose error is shown to be at most `rate`, if there is any."""
    passed = np.flatnonzero(lowest_rates(curve) <= rate)
    return curve[passed[-1]] if len(passed) else None


def labels_factor(curve: list[Selection], rate: float) -> float | None:
    """How many times the labels and groups it would take, if the errors stayed as they are."""

    def grown(error: Proportion, factor: float) -> Proportion:
        return replace(error, size=error.size * factor, freedom=(error.freedom + 1) * factor - 1)

    for factor in _FACTORS.tolist():
        if widest_selection([replace(s, error=grown(s.error, factor)) for s in curve], rate):
            return factor
    return None
