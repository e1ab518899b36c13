import pytest

from ferryman.drift.findings import Estimate, TargetAudit
from ferryman.report.verdict import grade, headline, next_steps, verdict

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
    assert "--target-labels" in next_steps(found, SOURCE_ACCURACY)[0]


def test_the_headline_counts_the_targets():
    good, bad = target(0.9, passed=True), target(0.5, passed=False)
    assert headline([good, good], SOURCE_ACCURACY, None) == "Accuracy holds on both targets."
    assert headline([good, bad, good], SOURCE_ACCURACY, 0.8) == (
        "1 of the 3 targets fails the accuracy threshold of 80.0%. "
        "Accuracy falls sharply on 1 target and holds on 2 targets."
    )
