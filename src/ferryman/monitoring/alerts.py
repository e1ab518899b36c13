"""From batch to batch: the sequential tests that raise alerts, and what labels correct.

One test runs on the label-free error probabilities, and another on the errors that labels show.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.drift.assessment import NOTICED, ExpectedErrors
from ferryman.drift.findings import Estimate
from ferryman.drift.group_variation import GroupVariation
from ferryman.drift.labelled_sample import measured_accuracy
from ferryman.drift.movement import ZScores
from ferryman.drift.performance import FEWEST, Performance
from ferryman.monitoring.batches import Findings, Labels, Outcome
from ferryman.stats.intervals import Z_95
from ferryman.stats.sequential import change_prior, evidence, log_e_values
from ferryman.stats.vectors import softmax

_FALSE_ALARMS = 0.05
_THRESHOLD = float(np.log(1 / _FALSE_ALARMS))
_RATES = np.array([0.15, 0.3, 0.55, 0.85])
_RATES_ON_LABELS = _RATES / 3
_PRIOR_ON_LABELS = 0.3
_REFERENCE_ERRORS = 1.0, 1.5  # Standard errors allowed for, without labels and with them.
_MOST_COUNTED = 300  # A larger batch still shows only one day's lighting and subjects.
_GROUP_LEVEL = 0.95  # A batch may be worse by as much as so many normal groups stay within.
_DRIFT = 4.0  # Standard errors.
_PRIOR_ON_DRIFT, _PRIOR_ON_JUMP = 3.0, 8.0
_MOST_FROM_OLD_NOVELTY = 4.0
_NO_EVIDENCE = (-100.0,) * len(_RATES)
_KEPT_AT_NEW_LABELS, _KEPT_PER_BATCH = 0.7, 0.99
_BIASES = np.array([0.015, 0.2])  # A label-free figure is either about right or far off.
_PROBABILITY_FAR_OFF = {False: 0.1, True: 0.6}  # Without a shift, and with one.


@dataclass(frozen=True)
class Correction:
    """What labels have shown in batches whose shift was about `shift`. Monitors store this.

    The true accuracy was `miss` above what the error probabilities implied, with that `precision`.
    The label-free estimate was `offset` above it.
    """

    miss: float = 0.0
    precision: float = 0.0
    shift: float = 0.0
    offset: float = 0.0

    def updated(self, new: "Correction") -> "Correction":
        old = _KEPT_AT_NEW_LABELS * self.precision
        if old and (new.miss - self.miss) ** 2 > 9 * (1 / new.precision + 1 / old):
            old = 0.0  # Something has changed since.
        weight = new.precision / (old + new.precision)
        return Correction(
            self.miss + weight * (new.miss - self.miss),
            old + new.precision,
            self.shift + weight * (new.shift - self.shift),
            self.offset + weight * (new.offset - self.offset),
        )

    def posterior(self, observed: float, shift: float | None) -> tuple[float, float]:
        """The mean and standard deviation of a bias that was `observed` with this precision.

        `shift` is that of the batch to correct, or None if it has none.
        """
        if not self.precision:
            return 0.0, 0.0
        totals, far = _BIASES**2 + 1 / self.precision, _PROBABILITY_FAR_OFF[shift is not None]
        weights = softmax(np.log([1 - far, far]) - (np.log(totals) + observed**2 / totals) / 2)
        shrunk = _BIASES**2 / totals
        mean = float(weights @ shrunk) * observed
        variance = weights @ (shrunk / self.precision + (shrunk * observed - mean) ** 2)
        # What was learnt under a strong shift says less about a mild one.
        part = 1.0 if shift is None else min(1.0, np.sqrt((shift + 1e-3) / (self.shift + 1e-3)))
        return float(part * mean), float(part * np.sqrt(variance))


@dataclass(frozen=True)
class State:
    """All that the next batch needs of the earlier ones. Monitors store this."""

    batches: int = 0
    labelled_batches: int = 0
    log_martingales: tuple[float, ...] = _NO_EVIDENCE  # One for each rate.
    log_martingales_on_labels: tuple[float, ...] = _NO_EVIDENCE
    z: tuple[float, ...] = ZScores()  # The largest of the present drift.
    confirmed: bool = False  # Whether the last labels showed a loss.
    corrections: dict[str, Correction] = field(default_factory=dict)  # By the leading cause.


@dataclass(frozen=True)
class AlertRule:
    """Alerts when accuracy is clearly more than `tolerance` below the reference's."""

    usual: Performance
    tolerance: float
    variation: GroupVariation | None = None

    def step(self, state: State, found: Findings, labels: Labels | None) -> tuple[State, Outcome]:
        aged = {
            cause: replace(each, precision=_KEPT_PER_BATCH * each.precision)
            for cause, each in state.corrections.items()
        }
        state, cause, measured = replace(state, corrections=aged), found.leading_cause, None
        if labels is not None:
            measured = measured_accuracy(
                labels.classes, labels.weights, found.predicted, found.probability_correct
            )
            state = self._learn(self._test_labels(state, found, labels), found, measured)
        correction = state.corrections.get(cause) or state.corrections.get("", Correction())
        shift = found.errors.shift if cause else None
        # Labels may always excuse a batch. To count against it, they must pass their own test.
        miss, _ = correction.posterior(correction.miss, shift)
        state, reason = self.test(state, found.errors, max(miss, -state.confirmed * abs(miss)))
        bias = correction.posterior(correction.miss - correction.offset, shift)
        estimate = _corrected(found, *bias, checked=cause in state.corrections)
        if labels is not None and measured and labels.known.sum() >= FEWEST:
            estimate = measured
        if labels is not None and state.confirmed:
            reason = "labels"
        return state, Outcome(estimate, "broken" if found.broken_fraction else reason)

    def test(
        self, state: State, errors: ExpectedErrors, allowance: float = 0.0
    ) -> tuple[State, str | None]:
        """Continue the label-free test. The reason for an alert is `sudden` or `gradual`."""
        after, usual = replace(state, batches=state.batches + 1), self.usual
        if not len(errors.probabilities):
            return after, None
        # A loss is likeliest while the embeddings move away, so that time gets a higher prior.
        now, before = np.array(errors.z), np.array(state.z)
        ordinary = before.clip(_DRIFT + np.log1p(state.batches / 100) / 2)
        growth = float(np.log(max(1.0, *now / ordinary)))
        prior = (1 - _PRIOR_ON_LABELS) * change_prior(state.batches)
        prior += _PRIOR_ON_DRIFT * min(growth, 1.5)
        limit = usual.usual_error + NOTICED * (self.tolerance + allowance)
        limit += _REFERENCE_ERRORS[0] * usual.error_deviation / np.sqrt(usual.size)
        if (groups := self.variation) and not errors.has_novel:
            limit += groups.allowance(groups.error, len(errors.probabilities), _GROUP_LEVEL)
        e_values = log_e_values(errors.probabilities, float(np.clip(limit, 0.005, 1)), _RATES)
        e_values *= min(1.0, _MOST_COUNTED / len(errors.probabilities))
        if errors.has_novel and before[0] > _DRIFT and now[0] < 1.5 * before[0]:
            # A steady drift now and then looks like new classes, so one such batch is not enough.
            e_values = e_values.clip(max=_MOST_FROM_OLD_NOVELTY)
        martingales, rejected = _continued(state.log_martingales, prior, e_values)
        jumped = growth > np.log(2)
        alone = evidence(np.log(max(prior, _PRIOR_ON_JUMP * jumped)) + e_values) >= _THRESHOLD
        z = tuple(np.maximum(now, np.minimum(before, 4 * np.abs(now))).tolist())
        reason = "sudden" if alone else "gradual" if rejected else None
        return replace(after, log_martingales=martingales, z=z), reason

    def _test_labels(self, state: State, found: Findings, labels: Labels) -> State:
        usual = np.clip(1 - self.usual.accuracy, 1 / self.usual.size, 0.99)
        slack = _REFERENCE_ERRORS[1] * np.sqrt(usual * (1 - usual) / self.usual.size)
        if groups := self.variation:
            slack += groups.allowance(groups.accuracy, len(found.predicted), _GROUP_LEVEL)
        wrong, limit = (found.predicted != labels.classes), usual + self.tolerance + slack
        known = labels.known
        e_values = log_e_values(
            wrong[known], min(1, limit), _RATES_ON_LABELS, labels.weights[known]
        )
        prior = _PRIOR_ON_LABELS * change_prior(state.labelled_batches)
        martingales, rejected = _continued(state.log_martingales_on_labels, prior, e_values)
        return replace(
            state,
            labelled_batches=state.labelled_batches + 1,
            log_martingales_on_labels=martingales,
            confirmed=rejected,
        )

    def _learn(self, state: State, found: Findings, measured: Estimate) -> State:
        """Update the correction for batches with the same leading cause."""
        errors, cause = found.errors, found.leading_cause
        if not len(errors.probabilities) or found.broken_fraction:
            return state
        implied = errors.implied_accuracy(self.usual, shifted=bool(cause))
        variance = (((measured.high or 0) - (measured.low or 0)) / (2 * Z_95)) ** 2 + 1e-5
        miss, offset = ((each.accuracy or 0) - implied for each in (measured, found.estimate))
        new = Correction(miss, 1 / variance, errors.shift, offset)
        updated = state.corrections.get(cause, Correction()).updated(new)
        return replace(state, corrections=state.corrections | {cause: updated})


def rate_has_risen(
    state: State, values: np.ndarray, limit: float, on_labels: bool = False
) -> tuple[State, bool]:
    """Continue the test that the mean of such `values` is within `limit`. Labels have their own."""
    e_values = log_e_values(values, float(np.clip(limit, 0.005, 1)), _RATES_ON_LABELS)
    e_values *= min(1.0, _MOST_COUNTED / len(values))
    count = state.labelled_batches if on_labels else state.batches
    before = state.log_martingales_on_labels if on_labels else state.log_martingales
    after, rejected = _continued(before, change_prior(count), e_values)
    if on_labels:
        return replace(state, labelled_batches=count + 1, log_martingales_on_labels=after), rejected
    return replace(state, batches=count + 1, log_martingales=after), rejected


def _continued(
    before: tuple[float, ...], prior: float, e_values: np.ndarray
) -> tuple[tuple[float, ...], bool]:
    """The log martingales after one more batch, and whether the test rejects.

    Evidence beyond the threshold is given up, so that an alert ends when its cause does.
    """
    after = np.logaddexp(before, np.log(prior)) + e_values
    rejected = evidence(after) >= _THRESHOLD
    return tuple((after.clip(max=_THRESHOLD - 1) if rejected else after).tolist()), rejected


def _corrected(found: Findings, bias: float, deviation: float, checked: bool) -> Estimate:
    """The label-free estimate with a `bias` added, which labels have shown with that `deviation`.

    If it has been `checked` by labels with the same leading cause, the part of its range that is
    not sampling error is halved.
    """
    estimate, correct = found.estimate, found.probability_correct
    if estimate.accuracy is None or not deviation:
        return estimate
    sampling = Z_95**2 * (np.mean(correct * (1 - correct)) + 1 / len(correct)) / len(correct)
    ends = np.array([estimate.low, estimate.high], float)
    squares = np.square(ends - estimate.accuracy)
    squares -= checked * 0.75 * (squares - sampling).clip(0)
    value = float(np.clip(estimate.accuracy + bias, 0, 1))
    low, high = (
        (value + np.array([-1, 1]) * np.sqrt(squares + (Z_95 * deviation) ** 2)).clip(0, 1).tolist()
    )
    return Estimate(value, low, high, estimate.method)
