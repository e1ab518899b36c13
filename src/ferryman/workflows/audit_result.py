"""What `audit` returns, and how that is put into words."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ferryman.core.errors import counted
from ferryman.core.formats import FORMAT
from ferryman.core.results import Result, Table, number, percent
from ferryman.workflows.score_tables import tag_table

if TYPE_CHECKING:
    from ferryman.drift.findings import SourceAudit, TargetAudit


@dataclass
class AuditResult(Result):
    """What `audit` found.

    Attributes
    ----------
    classifier_name : str
        The classifier that was audited.
    source : SourceAudit
        The source's `name`, `n` and `classes`, and the classifier's `accuracy` on it.
    targets : list of TargetAudit
        For each target, its `estimate`, `verdict`, `passed`, `causes`, and all other entries of
        audit.json. For defects, it has a `failure_rate` in place of an estimate.
    classifier : {'model', 'logits', 'nearest-mean', 'none'}
        Which kind of classifier that was.
    encoder : str or None
        The network that computed the features, where that is known.
    passed : bool or None
        Whether every target reaches `fail_under`, or None without one.
    date : str
        The day of the audit.
    image_size : int or None
        The side of the images that the classifier saw, where that is known.
    engine : str
        The arithmetic behind the features: float32, int8 or float16, or several if they differ.
    task : {'classes', 'tags', 'defects', 'map'}
        What the model is for. For tags, each accuracy is the mean F1 score of an image, and `tags`
        has each tag's precision and recall. For a map, the images are points of the scenes.
    normalized, negatives, seed, fail_under, out
        As given.
    """

    classifier_name: str
    source: "SourceAudit"
    targets: "list[TargetAudit]"
    classifier: str
    encoder: str | None
    normalized: bool
    negatives: int
    seed: int
    fail_under: float | None
    passed: bool | None
    out: Path | None
    format: int = FORMAT
    date: str = ""
    image_size: int | None = None
    engine: str = "float32"
    task: str = "classes"

    def summary(self) -> list[str | Table]:
        unit = "point" if self.task == "map" else "image"
        header = ["target", f"{unit}s", "accuracy", "estimate", "class-mean shift", "noise level"]
        measure = "cross-validated accuracy" if self.source.cross_validated else "accuracy"
        in_groups = f", in {self.source.groups}" if self.source.groups else ""
        parts: list[str | Table] = [
            f"Classifier: {self.classifier_name}",
            f"Source {self.source.name}: {counted(self.source.n, unit)}, "
            f"{counted(len(self.source.classes), 'class', 'classes')}, "
            f"{measure} {percent(self.source.accuracy)}{in_groups}",
            Table([*header, "drift p-value", "novel"], [_row(target) for target in self.targets]),
        ]
        for target in self.targets:
            parts.append(f"{target.name}: {target.verdict}")
            parts += [f"  The estimate includes a second opinion from {target.judge}."] * bool(
                target.judge
            )
            parts += [f"  {each.cause}: {each.sentence}" for each in target.explanations]
            if (unseen := target.unseen_share or 0) >= 0.005:
                parts.append(
                    f"  The classifier never sees {unseen:.0%} of the pixels, at the edges."
                )
        return [*parts, *self._closing()]

    def _closing(self) -> list[str]:
        gate = [f"{'Passed' if self.passed else 'Failed'} --fail-under {self.fail_under}."]
        report = [f"The report is {self.out / 'report.html'}."] if self.out else []
        return gate * (self.passed is not None) + report


def _row(target: "TargetAudit") -> list[str]:
    from ferryman.report.verdict import is_uninformative, novel_in_words

    estimate = target.estimate if 0 < target.n_labelled < target.n else target.label_free_estimate
    span = "" if estimate.accuracy is None else f" ({estimate.low:.0%} to {estimate.high:.0%})"
    return [
        target.name,
        f"{target.n:,}",
        percent(target.accuracy),
        ("cannot tell" if is_uninformative(estimate) else percent(estimate.accuracy)) + span,
        "~" * ("mean_shift" in target.estimated) + number(target.mean_shift),
        number(target.mean_shift_floor),
        number(target.drift.p_value),
        novel_in_words(target),
    ]


@dataclass
class DefectAuditResult(AuditResult):
    """The same attributes, with a verdict for each target in place of the table."""

    def summary(self) -> list[str | Table]:
        parts: list[str | Table] = [
            f"Model: {self.classifier_name}",
            f"Source {self.source.name}: {counted(self.source.n, 'image')}, {self._usual()}",
        ]
        for target in self.targets:
            parts.append(f"{target.name}: {target.verdict}")
            parts += [f"  {each.cause}: {each.sentence}" for each in target.explanations]
            parts += [tag_table(target.tags)] if target.tags else []
        return [*parts, *self._closing()]

    def _usual(self) -> str:
        return f"of which {percent(self.source.failure_rate)} fail"


@dataclass
class TagAuditResult(DefectAuditResult):
    def _usual(self) -> str:
        return f"F1 score {percent(self.source.accuracy)}"
