"""The monitor of a classifier, which follows its accuracy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.drift.assessment import Assessment
from ferryman.drift.estimator import Estimator, with_prefix
from ferryman.drift.highlights import typical
from ferryman.drift.judge import Audited
from ferryman.drift.performance import ClassScores, Performance
from ferryman.drift.reference import Reference
from ferryman.monitoring.alerts import AlertRule, State
from ferryman.monitoring.batches import Batch, BatchRecord, Findings, record_of
from ferryman.monitoring.kept_networks import KeptJudge
from ferryman.monitoring.migration import reference_of_layout_1
from ferryman.monitoring.watching import Learnt, Monitor, Start

_ENOUGH = 300


@dataclass(frozen=True)
class ClassMonitor(Monitor):
    """`estimator` is that of `reference`, which always has one here."""

    task: ClassVar[str] = "classes"
    measure: ClassVar[str] = "accuracy"
    reference: Reference
    estimator: Estimator
    judge: KeptJudge | None

    @classmethod
    def start(cls, given: Start) -> Learnt:
        data, images, predictor = grouped(given.data, given.groups), given.images, given.predictor
        uses_logits = given.description.classifier != "nearest-mean"
        reference = Reference(
            data, images, uses_logits=uses_logits, seed=given.seed, record=predictor.record
        )
        reference.warn_of_flaws(predictor.name)
        description = replace(given.description, class_names=reference.names)
        estimator = _checked_estimator(reference)
        audited = Audited(reference.source, images, data.meta, predictor.independent)
        judge = KeptJudge.of(given.judge(audited), given.folder)
        monitor = cls(given.folder, description, given.networks, reference, estimator, judge)
        return monitor, data.samples.groups, typical(reference.source.side, data.ids)

    @property
    def level(self) -> float:
        return self.performance.accuracy

    @property
    def performance(self) -> Performance:
        return self.estimator.performance

    @property
    def proportions(self) -> dict[str, float]:
        names = (self.reference.names[label] for label in self.reference.classes)
        return dict(zip(names, self.estimator.model.priors.tolist(), strict=True))

    def findings(self, data: Embeddings, images: ImageSet | None, settings: Settings) -> Findings:
        reference, names = self.reference, self.reference.names
        if reference.uses_logits and (
            data.logits is None or not set(data.logit_names) <= set(names)
        ):
            raise FerrymanError(
                f"{data.name} has no logits for the classes {listed(names, 4)}, which this monitor "
                "watches. Save them with the embeddings, as in the reference."
            )
        judge = self.judge.opened(self.folder, settings) if self.judge else None
        assessment = cast(Assessment, reference.assess(data, images, judge))
        return Findings.of(assessment, cast(ClassScores, assessment.target.scores).predicted)

    def step(self, state: State, batch: Batch, alerted: bool) -> tuple[State, BatchRecord]:
        rule = AlertRule(self.performance, self.description.tolerance, self.estimator.variation)
        state, outcome = rule.step(state, batch.findings, batch.usable_labels())
        return state, record_of(batch, outcome, alerted, self.description.class_names, self.level)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        fitted, arrays = self.reference.to_stored()
        document: dict[str, Any] = {"fitted": fitted}
        if judge := self.judge:
            document["judge"] = {"name": judge.name, "network": judge.network}
            arrays |= {f"judge.{key}": each for key, each in judge.estimator.to_stored()[1].items()}
        return document, arrays

    @staticmethod
    def own_fields(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        is_first = document.get("layout", 1) == 1
        stored = (
            reference_of_layout_1(document, arrays) if is_first else (document["fitted"], arrays)
        )
        reference, judge = Reference.from_stored(*stored), None
        if reference.estimator is None:
            raise KeyError("model")
        if stated := document.get("judge"):
            own = None, with_prefix("judge", arrays), reference.classes, reference.seed
            if (estimator := Estimator.from_stored(*own)) is None:
                raise KeyError("judge")
            judge = KeptJudge(stated["name"], stated["network"], estimator)
        return reference, reference.estimator, judge


class MapMonitor(ClassMonitor):
    """Its images are points of scenes. A judge would see a whole window, and not its centre."""

    task: ClassVar[str] = "map"

    @classmethod
    def start(cls, given: Start) -> Learnt:
        return super().start(replace(given, judge=lambda _: None))


def _checked_estimator(reference: Reference) -> Estimator:
    if (estimator := reference.estimator) is None:
        raise FerrymanError(
            f"{reference.name} has too few labelled images to learn what is normal. Give at least "
            "ten, including two of the same class. A few hundred are better."
        )
    model, performance = estimator.model, estimator.performance
    warn(*performance.calibration(model, model.priors).warnings)
    if performance.size < _ENOUGH:
        warn(
            f"{reference.name} has only {counted(performance.size, 'distinct labelled image')}, so "
            f"only a large loss will raise an alert. With {_ENOUGH} or more, the monitor is more "
            "sensitive."
        )
    return estimator
