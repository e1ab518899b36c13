"""A batch as the history keeps it, and the record of it that users see."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferryman.core.errors import counted
from ferryman.core.labels import UNLABELLED
from ferryman.core.results import percent
from ferryman.drift.assessment import Assessment, ExpectedErrors
from ferryman.drift.causes import Explanation, stalled, unexplained
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.monitoring.dates import shown
from ferryman.stats.sampling_design import looks_random

PASS_RATE = "pass_rate"
_REASONS = {
    "broken": "Alert: the feed is broken.",
    "labels": "Alert: the labels show that accuracy has fallen.",
    "sudden": "Alert: accuracy seems to have fallen.",
    "gradual": "Alert: accuracy seems to have fallen over this batch and those before it.",
}


@dataclass(frozen=True)
class Findings:
    """The stored part of a batch's `Assessment`. It depends on no label and no other batch."""

    predicted: np.ndarray
    probability_correct: np.ndarray
    errors: ExpectedErrors
    estimate: Estimate
    novel: NovelShare
    explanations: list[Explanation]
    broken_fraction: float

    @classmethod
    def of(cls, assessment: Assessment, predicted: np.ndarray) -> "Findings":
        usable = not assessment.obstacle
        return cls(
            predicted,
            assessment.per_image.probability_correct if usable else np.zeros(len(predicted)),
            assessment.errors,
            assessment.estimate,
            assessment.novel,
            assessment.explanations,
            assessment.broken.fraction,
        )

    @property
    def leading_cause(self) -> str:
        """The first cause, if any, other than new class proportions, which are not a shift."""
        return next((each.cause for each in self.explanations if each.cause != "class-mix"), "")


@dataclass(frozen=True)
class Labels:
    """A batch's `classes`, with -1 for no label. `weights` undo the design of their sample."""

    classes: np.ndarray
    weights: np.ndarray

    @property
    def known(self) -> np.ndarray:
        return (self.classes != UNLABELLED).reshape(len(self.classes), -1).any(axis=1)


@dataclass(frozen=True)
class Batch:
    """`keys` identify its images by their content. `examples` are ids to show in any case.

    `arrived` is when it was added, and `origin` is where its images were, if those are known.
    """

    name: str
    date: str
    ids: list[str]
    keys: np.ndarray
    findings: Findings
    labels: Labels
    examples: list[str]
    arrived: str | None = None
    origin: str | None = None

    def with_labels(self, keys: np.ndarray, labels: Labels) -> "Batch":
        """The batch with `labels`, which go with `keys`, in place of any that those images had."""
        known = labels.known
        rows = {key: row for row, key in enumerate(keys.tolist()) if known[row]}
        found = np.array([rows.get(key, -1) for key in self.keys.tolist()])
        classes = np.where(found >= 0, labels.classes[found].T, self.labels.classes.T).T
        weights = np.where(found >= 0, labels.weights[found], self.labels.weights)
        return replace(self, labels=Labels(classes, weights))

    def usable_labels(self) -> Labels | None:
        """Its labels, unless they are not a random sample, such as those from complaints."""
        labels, found, rows = self.labels, self.findings, np.flatnonzero(self.labels.known)
        if len(rows) in (0, len(self.ids)):
            return labels if len(rows) else None
        fair = looks_random(
            rows, labels.weights[rows], [found.probability_correct], found.predicted
        )
        return labels if fair else None


@dataclass
class BatchRecord:
    """`alerted` says whether it ever raised an alert, which later labels may have withdrawn."""

    name: str
    date: str
    n: int
    n_labelled: int
    alert: bool
    alerted: bool
    verdict: str
    estimate: Estimate
    causes: list[str]
    explanations: list[Explanation]
    class_shares: dict[str, float]
    novel_share: float | None
    intervals: dict[str, dict[str, float]]
    examples: list[str]

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "BatchRecord":
        explanations = [Explanation(**each) for each in stored["explanations"]]
        estimate = Estimate(**stored["estimate"])
        return replace(cls(**stored), estimate=estimate, explanations=explanations)

    @property
    def figure(self) -> Estimate:
        """What its monitor follows: the estimated accuracy, or for defects the pass rate."""
        rate = self.intervals.get(PASS_RATE)
        return Estimate(rate["value"], rate["low"], rate["high"]) if rate else self.estimate

    @property
    def status(self) -> str:
        return "alert" if self.alert else "drift" if self.causes else "normal"


@dataclass(frozen=True)
class Outcome:
    """A batch's estimate in the light of all labels, and the `reason` for an alert, if any."""

    estimate: Estimate
    reason: str | None


def record_of(
    batch: Batch, outcome: Outcome, alerted: bool, names: list[str], usual: float
) -> BatchRecord:
    """`usual` is the accuracy on the reference."""
    found, estimate, alert = batch.findings, outcome.estimate, outcome.reason is not None
    explanations = found.explanations or [unexplained(batch.examples)] * alert
    n_labelled = int(batch.labels.known.sum())
    opening = "No alert: nothing has changed."
    if alert:
        opening = _REASONS[str(outcome.reason)]
    elif alerted:
        opening = "No alert: later evidence has withdrawn the alert that this batch raised."
    elif estimate.high is not None and estimate.high < usual:
        opening = "No alert yet: accuracy may be falling, and the next batches will tell."
    elif explanations:
        opening = "No alert: the images have changed, but there is no clear loss of accuracy."
    proportions = np.bincount(found.predicted, minlength=len(names)) / len(batch.ids)
    return BatchRecord(
        batch.name,
        batch.date,
        len(batch.ids),
        n_labelled,
        alert,
        alert or alerted,
        f"{opening} {_accuracy_in_words(estimate, n_labelled, usual)}",
        estimate,
        [each.cause for each in explanations],
        explanations,
        dict(zip(names, proportions.tolist(), strict=True)),
        found.novel.value,
        {"novel_share": {"low": found.novel.low, "high": found.novel.high}},
        batch.examples,
    )


def stalled_record(name: str, date: str, earlier: BatchRecord) -> BatchRecord:
    """The record of a batch that brought no new image."""
    found = stalled(
        f"All of its images were added before, most recently in the batch {earlier.name!r} of "
        f"{shown(earlier.date)}."
    )
    return BatchRecord(
        name,
        date,
        n=0,
        n_labelled=0,
        alert=True,
        alerted=True,
        verdict="Alert: the feed has stalled, so no accuracy can be given.",
        estimate=Estimate(),
        causes=[found.cause],
        explanations=[found],
        class_shares={},
        novel_share=None,
        intervals={"novel_share": {"low": 0.0, "high": 1.0}},
        examples=[],
    )


def _accuracy_in_words(estimate: Estimate, n_labelled: int, usual: float) -> str:
    if estimate.accuracy is None:
        return "No accuracy can be given."
    how = {
        "labels": f"Measured on {counted(n_labelled, 'label')}",
        "prediction-powered": f"Estimated with {counted(n_labelled, 'label')}",
    }.get(str(estimate.method), "Estimated without labels")
    return (
        f"{how}, the accuracy is {percent(estimate.accuracy)} ({estimate.low:.0%} to "
        f"{estimate.high:.0%}), compared with {percent(usual)} on the reference."
    )
