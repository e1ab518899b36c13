"""The monitor of a model for defects, which follows the fraction of parts that pass."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import NONE, Groups
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.assessment import ExpectedErrors
from ferryman.drift.causes import EXAMPLES, FAILURE_CAUSES
from ferryman.drift.failures import FailureReference, checked, in_words, with_good_groups
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.models.defects.predictor import DefectPredictor
from ferryman.models.defects.targets import as_good_or_defect
from ferryman.monitoring.alerts import State, rate_has_risen
from ferryman.monitoring.batches import PASS_RATE, Batch, BatchRecord, Findings, Labels
from ferryman.monitoring.watching import Learnt, Monitor, Start
from ferryman.stats.intervals import Rate

_ALERTS = {
    "defects": "Alert: there seem to be more defects.",
    "false-alarms": "Alert: good parts seem to fail.",
    "unclear": "Alert: more parts fail than usual.",
    "frozen": "Alert: the feed is broken.",
}


@dataclass(frozen=True)
class DefectMonitor(Monitor):
    """`kinds` are the model's labels for defects. `rule` finds a batch's groups, if there is one.

    A batch's `Findings` hold its failure rate as their `estimate`, and the fraction of each group
    that failed as their `errors`.
    """

    task: ClassVar[str] = "defects"
    measure: ClassVar[str] = "pass rate"
    reference: FailureReference
    kinds: list[str]
    rule: str | None

    @classmethod
    def start(cls, given: Start) -> Learnt:
        model, data = (
            cast(DefectPredictor, given.predictor).model,
            with_good_groups(given.data, given.groups),
        )
        reference = FailureReference.of(
            data, cast(ImageSet, given.images), model.record, model.held_out
        )
        groups, good = data.samples.groups, data.take(np.flatnonzero(data.labels != 1))
        description, rule = replace(given.description, n=len(good)), groups.rule if groups else None
        monitor = cls(given.folder, description, given.networks, reference, model.kinds, rule)
        return monitor, groups, good.take(sample_rows(len(good), EXAMPLES, given.seed)).ids

    @property
    def level(self) -> float:
        return 1 - self.reference.rate

    @property
    def proportions(self) -> dict[str, float]:
        return self._shares(self.reference.rate)

    def checked(self, data: ImagesOrEmbeddings, label_file: object) -> ImagesOrEmbeddings:
        return super().checked(
            as_good_or_defect(data, self.description.class_names[0], self.kinds), label_file
        )

    def usable_labels(self, batch: Batch) -> Labels | None:
        """Those of failed parts are what tells, so they need not be a random sample."""
        return batch.labels

    def findings(self, data: Embeddings, images: ImageSet | None, settings: Settings) -> Findings:
        assert images is not None  # Or it could not have been scored.
        like = Groups(self.rule, np.zeros(0), np.zeros(0), self.rule) if self.rule else None
        found = self.reference.assess(grouped(data, NONE, like), images)
        return Findings(
            found.failed.astype(int),
            np.zeros(len(data)),
            ExpectedErrors(found.by_group),
            Estimate(found.rate.value, found.rate.low, found.rate.high),
            NovelShare(None, 0.0, 1.0),
            [*filter(None, [found.diagnosis]), *found.changes],
            found.broken_fraction,
        )

    def step(self, state: State, batch: Batch, alerted: bool) -> tuple[State, BatchRecord]:
        found, limit = batch.findings, self.reference.limit + self.description.tolerance
        own = found.estimate
        rate = Rate(own.accuracy or 0, own.low or 0, own.high or 0, len(batch.ids))
        explanations = [each for each in found.explanations if each.cause not in FAILURE_CAUSES]
        alert, opening = bool(found.broken_fraction), _ALERTS["frozen"]
        if not alert:
            state, alert = rate_has_risen(state, found.errors.probabilities, limit)
            if alert := alert and rate.value > 0:
                cause = checked(found.explanations[0], found.predicted == 1, batch.labels.classes)
                explanations, opening = [cause, *explanations], _ALERTS[cause.cause]
            elif rate.value > limit:
                opening = "No alert yet: more parts may be failing, and the next batches will tell."
            else:
                opening = "No alert: no more parts fail than usual."
        return state, BatchRecord(
            batch.name,
            batch.date,
            len(batch.ids),
            int(batch.labels.known.sum()),
            alert,
            alert or alerted,
            f"{opening} {in_words(rate, self.reference.rate)}",
            Estimate(),
            [each.cause for each in explanations],
            explanations,
            self._shares(rate.value),
            None,
            {PASS_RATE: {"value": 1 - rate.value, "low": 1 - rate.high, "high": 1 - rate.low}},
            batch.examples,
        )

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fitted, arrays = self.reference.to_stored()
        return {"fitted": fitted, "kinds": self.kinds, "rule": self.rule}, arrays

    @staticmethod
    def own_fields(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        reference = FailureReference.from_stored(document["fitted"], arrays)
        return reference, document["kinds"], document["rule"]

    def _shares(self, failed: float) -> dict[str, float]:
        return dict(zip(self.description.class_names, (1 - failed, failed), strict=True))
