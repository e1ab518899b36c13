import pytest

from ferryman.drift.drift_test import Drift
from ferryman.drift.findings import Estimate, TargetAudit
from ferryman.report.next_steps import NOTHING, Commands, next_steps
from ferryman.report.verdict import grade, headline, label_and_reason, verdict

SOURCE_ACCURACY = 0.9


def target(accuracy, half_width=0.02, n_labelled=100, **more):
    method = "labels" if n_labelled else "label-free"
    estimate = Estimate(accuracy, accuracy - half_width, accuracy + half_width, method)
    return TargetAudit("field", 100, n_labelled, accuracy=accuracy, estimate=estimate, **more)


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (target(0.88), "holds"),
        (target(0.86), "weakens"),
        (target(0.74), "breaks"),
        (target(0.86, half_width=0.1), "unclear"),
        (target(0.88, passed=False), "unclear"),
        (TargetAudit("field", 100, 0), "unknown"),
    ],
)
def test_the_grade_follows_the_loss_and_its_range(found, expected):
    assert grade(found, SOURCE_ACCURACY) == expected


def test_a_verdict_says_why_an_estimate_above_the_threshold_fails():
    found = target(0.85, half_width=0.1, n_labelled=0, passed=False)
    assert verdict(found, SOURCE_ACCURACY, 0.8) == (
        "It fails the accuracy threshold of 80.0%, because the lower end of its range is below "
        "that. Accuracy may or may not hold. Estimated without labels, the accuracy is 85.0% "
        "(75.0% to 95.0%), compared with 90.0% on the source."
    )
    assert label_and_reason(found, SOURCE_ACCURACY, 0.8) == ("fails", "It may be as low as 75.0%.")
    commands = Commands({"source": "old", "target": "day 1", "skip_unreadable": True}, 1)
    assert next_steps(found, SOURCE_ACCURACY, commands)[0].commands[1] == (
        "ferryman audit old 'day 1' --target-labels sample-1.csv --skip-unreadable"
    )
    assert not next_steps(found, SOURCE_ACCURACY, Commands({"target": [1]}, 1))[0].commands


def test_a_wide_range_asks_for_nothing_unless_something_has_changed():
    def first_step(**more):
        found = target(0.85, half_width=0.15, n_labelled=0, **more)
        return next_steps(found, SOURCE_ACCURACY, Commands({}, 1))[0].text

    assert first_step(drift=Drift(0.4, 0.0)) == NOTHING
    assert "label 50 random images" in first_step(drift=Drift(0.001, 0.1))
    assert "label 50 random images" in first_step(drift=Drift(0.4, 0.0), causes=["class-mix"])


def test_the_headline_counts_the_targets():
    good, bad = target(0.9, passed=True), target(0.5, passed=False)
    assert headline([good, good], SOURCE_ACCURACY, None) == "Accuracy holds on both targets."
    assert headline([good, bad, good], SOURCE_ACCURACY, 0.8) == (
        "1 of the 3 targets fails the accuracy threshold of 80.0%."
    )
    good, bad = target(0.9), target(0.5)
    assert headline([good, bad, good], SOURCE_ACCURACY, None) == (
        "Accuracy falls sharply on 1 target and holds on 2 targets."
    )
