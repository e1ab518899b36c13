"""What the history tells of each batch."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferryman.core.labels import UNLABELLED
from ferryman.core.results import percent
from ferryman.drift.causes import Explanation, stalled, unexplained
from ferryman.drift.findings import Estimate
from ferryman.monitoring.alarm import Outcome
from ferryman.monitoring.batch import Batch
from ferryman.monitoring.dates import shown

_REASONS = {
    "broken": "Alert: the feed is broken.",
    "labels": "Alert: labels show that accuracy has fallen.",
    "sudden": "Alert: accuracy seems to have fallen.",
    "gradual": "Alert: accuracy seems to have fallen, judging by this batch and those before it.",
}


@dataclass
class BatchRecord:
    """`alerted` tells whether it ever raised an alert, which later labels may have withdrawn."""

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
    def status(self) -> str:
        return "alert" if self.alert else "drift" if self.causes else "normal"


def record_of(
    batch: Batch, outcome: Outcome, alerted: bool, names: list[str], usual: float
) -> BatchRecord:
    """`usual` is the accuracy on the reference."""
    reading, estimate, alert = batch.reading, outcome.estimate, outcome.reason is not None
    explanations = reading.explanations or [unexplained(batch.examples)] * alert
    n_labelled = int((batch.labels.classes != UNLABELLED).sum())
    opening = "No alert: nothing has changed."
    if alert:
        opening = _REASONS[str(outcome.reason)]
    elif alerted:
        opening = "No alert: the one that it raised was withdrawn in the light of later evidence."
    elif estimate.high is not None and estimate.high < usual:
        opening = "No alert yet: accuracy may be falling, and the next batches will tell."
    elif explanations:
        opening = "No alert: the images have changed, but no loss of accuracy is evident."
    shares = np.bincount(reading.predicted, minlength=len(names)) / len(batch.ids)
    return BatchRecord(
        batch.name,
        batch.date,
        len(batch.ids),
        n_labelled,
        alert,
        alert or alerted,
        f"{opening} {_figure(estimate, n_labelled, usual)}",
        estimate,
        [each.cause for each in explanations],
        explanations,
        dict(zip(names, shares.tolist(), strict=True)),
        reading.novel.value,
        {"novel_share": {"low": reading.novel.low, "high": reading.novel.high}},
        batch.examples,
    )


def stalled_record(name: str, date: str, earlier: BatchRecord) -> BatchRecord:
    """For a batch that brought no new image."""
    found = stalled(
        f"Its images were all added before, the last as {earlier.name!r} of {shown(earlier.date)}."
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


def _figure(estimate: Estimate, n_labelled: int, usual: float) -> str:
    if estimate.accuracy is None:
        return "No accuracy can be given."
    basis = {"labels": "Measured on", "prediction-powered": "Estimated with"}
    how = "Estimated"
    if estimate.method in basis:
        how = f"{basis[estimate.method]} {n_labelled:,} labels"
    return (
        f"{how}: {percent(estimate.accuracy)} ({estimate.low:.0%} to {estimate.high:.0%}), "
        f"against {percent(usual)} on the reference."
    )
