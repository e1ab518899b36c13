"""From batch to batch: the estimate as labels correct it, and whether to raise an alert."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.core.labels import UNLABELLED
from ferryman.drift.causes import CAMERA_FAULTS
from ferryman.drift.findings import Estimate
from ferryman.monitoring.correction import Correction
from ferryman.monitoring.gauge import Gauge
from ferryman.monitoring.reading import FEWEST, Reading
from ferryman.stats.intervals import Z_95, prediction_powered
from ferryman.stats.sequential import evidence, log_payoffs, stake

FALSE_ALARMS = 0.05
_THRESHOLD = float(np.log(1 / FALSE_ALARMS))
_BETS = np.array([0.15, 0.3, 0.55, 0.85])
_BETS_ON_LABELS = _BETS / 3
_STAKE_ON_LABELS = 0.3
_REFERENCE_ERRORS = 1.0, 1.5  # Standard errors allowed for, without labels and with them.
_MOST_COUNTED = 300  # A larger batch still is one day's lighting and one day's subjects.
_NOTICED = 0.8  # Of the loss that a shift causes, the expected errors show about this much.
_DRIFT = 4.0  # Standard errors.
_STAKE_ON_DRIFT, _STAKE_ALONE = 3.0, 8.0
_MOST_FROM_OLD_NOVELTY = 4.0
_NO_WEALTH = (-100.0,) * len(_BETS)


@dataclass(frozen=True)
class Labels:
    """A batch's `classes`, with -1 for no label. `weights` undo the design of their sample."""

    classes: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class State:
    """All that the next batch needs of the earlier ones. Monitors store it. Wealths are logs."""

    batches: int = 0
    labelled_batches: int = 0
    wealth: tuple[float, ...] = _NO_WEALTH
    wealth_on_labels: tuple[float, ...] = _NO_WEALTH
    surprises: Sequence[float] = (0.0,) * 4  # Of each kind, the largest in the present drift.
    confirmed: bool = False  # Whether the last labels showed a loss.
    corrections: dict[str, Correction] = field(default_factory=dict)  # By the leading cause.


@dataclass(frozen=True)
class Outcome:
    """`reason` is that of an alert: `broken`, `labels`, `sudden` or `gradual`."""

    estimate: Estimate
    reason: str | None


def step(
    gauge: Gauge, tolerance: float, state: State, reading: Reading, labels: Labels | None
) -> tuple[State, Outcome]:
    cause = _regime(reading)
    state = replace(state, corrections={key: c.aged() for key, c in state.corrections.items()})
    measured, reason = None, None
    if labels is not None:
        measured = _measured(reading, labels)
        state = _with_labels(gauge, tolerance, state, reading, labels, measured, cause)
    known = state.corrections.get(cause) or state.corrections.get("", Correction())
    added, doubt = known.for_batch(reading.shift if cause else None)
    estimate = Estimate()
    if len(reading.counted):
        estimate = _estimate(gauge, reading, added, doubt, checked=cause in state.corrections)
        # Labels may always excuse a batch. To accuse it they must pass their own test.
        state, reason = _bet(
            gauge, tolerance + max(added, -state.confirmed * abs(added)), state, reading
        )
    if measured and labels and (labels.classes != UNLABELLED).sum() >= FEWEST:
        estimate = measured
    if labels is not None and state.confirmed:
        reason = "labels"
    return replace(state, batches=state.batches + 1), Outcome(
        estimate, "broken" if reading.broken_share else reason
    )


def _bet(
    gauge: Gauge, tolerance: float, state: State, reading: Reading
) -> tuple[State, str | None]:
    """A loss is likeliest while the embeddings move away, so that time gets stakes of its own."""
    now, before = np.array(reading.surprises), np.array(state.surprises)
    usual = before.clip(_DRIFT + np.log1p(state.batches / 100) / 2)
    growth = float(np.log(max(1.0, *now / usual)))
    amount = (1 - _STAKE_ON_LABELS) * stake(state.batches) + _STAKE_ON_DRIFT * min(growth, 1.5)
    slack = _REFERENCE_ERRORS[0] * gauge.error_deviation / np.sqrt(gauge.size)
    limit = float(np.clip(gauge.usual_error + _NOTICED * tolerance + slack, 0.005, 1))
    payoffs = log_payoffs(reading.errors[reading.counted], limit, _BETS)
    payoffs *= min(1.0, _MOST_COUNTED / len(reading.counted))
    jumped = growth > np.log(2)
    if reading.novel.value and before[0] > _DRIFT and now[0] < 1.5 * before[0]:
        # A steady drift now and then looks like new classes, so one such batch is not enough.
        payoffs = payoffs.clip(max=_MOST_FROM_OLD_NOVELTY)
    wealth, rings = _settled(state.wealth, amount, payoffs)
    alone = evidence(np.log(max(amount, _STAKE_ALONE * jumped)) + payoffs) >= _THRESHOLD
    surprises = np.maximum(now, np.minimum(before, 4 * np.abs(now))).tolist()
    reason = "sudden" if alone else "gradual" if rings else None
    return replace(state, wealth=wealth, surprises=surprises), reason


def _with_labels(
    gauge: Gauge,
    tolerance: float,
    state: State,
    reading: Reading,
    labels: Labels,
    measured: Estimate,
    cause: str,
) -> State:
    known = labels.classes != UNLABELLED
    usual = np.clip(1 - gauge.accuracy, 1 / gauge.size, 0.99)
    slack = _REFERENCE_ERRORS[1] * np.sqrt(usual * (1 - usual) / gauge.size)
    wrong = (reading.predicted != labels.classes)[known]
    payoffs = log_payoffs(wrong, usual + tolerance + slack, _BETS_ON_LABELS, labels.weights[known])
    amount = _STAKE_ON_LABELS * stake(state.labelled_batches)
    wealth, rings = _settled(state.wealth_on_labels, amount, payoffs)
    corrections = dict(state.corrections)
    if len(reading.counted) and not reading.broken_share:
        miss = (measured.accuracy or 0) - _label_free(gauge, reading)
        variance = (((measured.high or 0) - (measured.low or 0)) / (2 * Z_95)) ** 2 + 1e-5
        earlier = corrections.get(cause, Correction())
        corrections[cause] = earlier.with_labels(miss, variance, reading.shift)
    return replace(
        state,
        labelled_batches=state.labelled_batches + 1,
        wealth_on_labels=wealth,
        confirmed=rings,
        corrections=corrections,
    )


def _settled(
    before: tuple[float, ...], amount: float, payoffs: np.ndarray
) -> tuple[tuple[float, ...], bool]:
    """Winnings beyond the threshold are given up, so that an alert ends when its cause does."""
    wealth = np.logaddexp(before, np.log(amount)) + payoffs
    rings = evidence(wealth) >= _THRESHOLD
    return tuple((wealth.clip(max=_THRESHOLD - 1) if rings else wealth).tolist()), rings


def _label_free(gauge: Gauge, reading: Reading) -> float:
    loss = float(reading.errors[reading.counted].mean()) - gauge.usual_error
    shifted = loss > 0 and _regime(reading) and not reading.novel.value
    return gauge.accuracy - loss / (_NOTICED if shifted else 1)


def _regime(reading: Reading) -> str:
    """Labels correct the batches that have the same leading cause. New shares are no shift."""
    return next((each.cause for each in reading.explanations if each.cause != "class-mix"), "")


def _estimate(
    gauge: Gauge, reading: Reading, added: float, doubt: float, checked: bool
) -> Estimate:
    """The range grows with the loss and the shift, and more so downwards.

    It is `checked` if labels have come with the same leading cause.
    """
    plain, errors = _label_free(gauge, reading), reading.errors[reading.counted]
    value, loss = float(np.clip(plain + added, 0, 1)), max(0.0, gauge.accuracy - plain)
    chance = float(np.mean(errors * (1 - errors)) + 1 / len(errors)) / len(errors)
    chance += (gauge.accuracy * (1 - gauge.accuracy) + 1 / gauge.size) / gauge.size
    blind = 0.15 * loss + 0.06 * np.sqrt(reading.shift)
    blind = np.hypot(doubt, blind / 2 if checked else blind)
    low = value - Z_95 * np.sqrt(chance + (1.4 * blind) ** 2)
    high = value + Z_95 * np.sqrt(chance + blind**2)
    if not checked and any(e.cause == "novel" for e in reading.explanations):
        # They may all be errors, or be known classes after a change that has no name.
        low = min(low, gauge.accuracy * (1 - reading.novel.high))
        high = max(high, value + 0.6 * gauge.accuracy * (reading.novel.value or 0))
    shares = {each.cause: each.share or 0.0 for each in reading.explanations}
    if not checked and shares.keys() & set(CAMERA_FAULTS):
        low -= shares.get("class-mix", 0.0)  # The fault may be what drives answers to one class.
    sound = 1 - reading.broken_share
    return Estimate(
        sound * value,
        sound * float(np.clip(low, 0, value)),
        sound * float(np.clip(high, value, 1)) + reading.broken_share,
        "label-free",
    )


def _measured(reading: Reading, labels: Labels) -> Estimate:
    known, expected = labels.classes != UNLABELLED, 1 - reading.errors
    right = (reading.predicted == labels.classes)[known].astype(float)
    figures = prediction_powered(right, expected[known], expected[~known], labels.weights[known])
    return Estimate(*figures, "labels" if known.all() else "prediction-powered")
