"""The monitor of a model for tags, which follows the mean F1 score of an image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.groups import NONE, Groups
from ferryman.core.labels import spelt_as
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.assessment import ExpectedErrors
from ferryman.drift.causes import EXAMPLES, unexplained
from ferryman.drift.findings import NovelShare
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.performance import FEWEST
from ferryman.drift.tagging import TagReference, in_words, measured_f1
from ferryman.models.tags.fitting import tag_groups, tags_of
from ferryman.models.tags.predictor import TagPredictor
from ferryman.models.tags.scores import image_f1
from ferryman.monitoring.alerts import State, rate_has_risen
from ferryman.monitoring.batches import Batch, BatchRecord, Findings, Labels
from ferryman.monitoring.watching import Learnt, Monitor, Start
from ferryman.stats.sampling_design import looks_random


@dataclass(frozen=True)
class TagMonitor(Monitor):
    """A batch's `Findings` and `Labels` have a column for each tag. `rule` finds its groups."""

    task: ClassVar[str] = "tags"
    measure: ClassVar[str] = "F1 score"
    reference: TagReference
    rule: str | None

    @classmethod
    def start(cls, given: Start) -> Learnt:
        data, predictor = given.data, cast(TagPredictor, given.predictor)
        data = data.with_groups(groups := tag_groups(data, tags_of(data), given.groups))
        thresholds = predictor.thresholds(len(data.logit_names))
        reference = TagReference.of(data, predictor.held_out(data)[0], thresholds, given.images)
        monitor = cls(
            given.folder,
            given.description,
            given.networks,
            reference,
            groups.rule if groups else None,
        )
        return monitor, groups, data.take(sample_rows(len(data), EXAMPLES, given.seed)).ids

    @property
    def level(self) -> float:
        return self.reference.f1

    @property
    def proportions(self) -> dict[str, float]:
        return dict(zip(self.reference.names, self.reference.shares.tolist(), strict=True))

    def checked(self, data: ImagesOrEmbeddings, label_file: object) -> ImagesOrEmbeddings:
        known = self.reference.names
        if unknown := [name for name in spelt_as(tags_of(data).names, known) if name not in known]:
            raise FerrymanError(
                f"{label_file or data.name} has the tags {listed(unknown)}, which the monitor does "
                f"not know. Its tags are {listed(known)}. Correct them, or pass --ignore-labels."
            )
        return data

    def labels_of(self, data: Embeddings, label_file: object) -> Labels:
        sample = fair_sample(data, label_file, None)
        warn(*sample.warnings)
        return Labels(tags_of(sample.data).on(self.reference.names).values, sample.weights)

    def usable_labels(self, batch: Batch) -> Labels | None:
        labels, found, rows = batch.labels, batch.findings, np.flatnonzero(batch.labels.known)
        if len(rows) in (0, len(batch.ids)):
            return labels if len(rows) else None
        fair = looks_random(
            rows, labels.weights[rows], [found.probability_correct], found.predicted.sum(axis=1)
        )
        return labels if fair else None

    def findings(self, data: Embeddings, images: ImageSet | None, settings: Settings) -> Findings:
        like = Groups(self.rule, np.zeros(0), np.zeros(0), self.rule) if self.rule else None
        found = self.reference.assess(grouped(data, NONE, like), images)
        # Shifted, so that their mean is the estimate's.
        losses = 1 - found.expected + found.expected.mean() - (found.estimate.accuracy or 0)
        return Findings(
            found.given.astype(np.int8),
            found.expected,
            ExpectedErrors(losses.clip(0, 1)),
            found.estimate,
            NovelShare(None, 0.0, 1.0),
            found.explanations,
            found.broken.fraction,
        )

    def step(self, state: State, batch: Batch, alerted: bool) -> tuple[State, BatchRecord]:
        found, usual, estimate = batch.findings, self.reference, batch.findings.estimate
        limit, given = 1 - usual.f1 + self.description.tolerance, found.predicted > 0
        state, alert = rate_has_risen(state, found.errors.probabilities, limit)
        opening = "Alert: the F1 score seems to have fallen."
        if (labels := self.usable_labels(batch)) is not None:
            losses = 1 - image_f1(given, labels.classes)[labels.known]
            state, shown = rate_has_risen(state, losses, limit + 1.5 * usual.error, on_labels=True)
            if len(losses) >= FEWEST:
                estimate = measured_f1(given, labels.classes, labels.weights)
                alert &= (estimate.accuracy or 0) < 1 - limit  # Labels may excuse a batch.
            if shown:
                alert, opening = True, "Alert: the labels show that the F1 score has fallen."
        if found.broken_fraction:
            alert, opening = True, "Alert: the feed is broken."
        explanations = found.explanations or [unexplained(batch.examples)] * alert
        if not alert:
            opening = (
                "No alert: the images have changed, but there is no clear loss."
                if explanations
                else "No alert: nothing has changed."
            )
        return state, BatchRecord(
            batch.name,
            batch.date,
            len(batch.ids),
            int(batch.labels.known.sum()),
            alert,
            alert or alerted,
            f"{opening} {in_words(estimate, usual.f1)}",
            estimate,
            [each.cause for each in explanations],
            explanations,
            dict(zip(usual.names, given.mean(axis=0).tolist(), strict=True)),
            None,
            {},
            batch.examples,
        )

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fitted, arrays = self.reference.to_stored()
        return {"fitted": fitted, "rule": self.rule}, arrays

    @staticmethod
    def own_fields(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        return TagReference.from_stored(document["fitted"], arrays), document["rule"]
