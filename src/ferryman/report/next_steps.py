"""What to do after an audit, with commands that run as they are written."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ferryman.core.errors import listed
from ferryman.core.results import percent
from ferryman.drift.causes import CAMERA_FAULTS
from ferryman.drift.findings import TargetAudit
from ferryman.report.verdict import LARGE_LOSS, by_accuracy_lost, grade, width_of

NOTHING = "Nothing needs doing."
_WIDE_RANGE, _TO_LABEL = 0.15, 50
_READING = "label_column", "bands", "range", "limit", "seed", "skip_unreadable"
_NETWORK = "model", "encoder", "weights", "classes", "mean", "std", "image_size", "resize"
_SOURCE = "source_labels", "source_split", "source_domain"
_AUDIT = "layer", "groups", "fail_under"


@dataclass(frozen=True)
class Step:
    """The `note` explains the `commands`, if there are any."""

    text: str
    commands: list[str] = field(default_factory=list)
    note: str = ""


@dataclass(frozen=True)
class Commands:
    """`given` are the audit's arguments for its target with this `number`, without defaults."""

    given: Mapping[str, Any]
    number: int
    has_images: bool = False
    can_adapt: bool = True  # Whether `fit` can take the source for this task.

    def to_measure(self, budget: int) -> list[str]:
        file, shared = f"sample-{self.number}.csv", (*_NETWORK, *_SOURCE, *_READING)
        select = ["--for", "audit", "--budget", budget, "--out", file]
        select += ["--pictures", file.removesuffix(".csv")] * self.has_images
        chosen = self._options("source", "split", "domain", "labels", *shared)
        parts = [f"--target-{key}" for key in ("split", "domain") if key in self.given]
        audited = [each for key in parts for each in (key, self.given[key.rpartition("-")[2]])]
        audited += ["--target-labels", file, *self._options(*shared, *_AUDIT)]
        source, target = self.given.get("source"), self.given.get("target")
        return _lines(["select", target, *select, *chosen], ["audit", source, target, *audited])

    def to_adapt(self, found: TargetAudit) -> list[str]:
        if not self.can_adapt:
            return []
        file, target = f"labels-{self.number}.csv", self.given.get("target")
        shared = self._options("split", "domain", "encoder", *_READING)
        fitted = [*self._options("source", *_SOURCE), "--out", f"adapted-{self.number}"]
        if not (budget := min(_TO_LABEL, found.n - found.n_labelled)):
            return _lines(["fit", target, *self._options("labels"), *shared, *fitted])
        first = ["label", target, "--labels", file]
        if not self.has_images:
            first = ["select", target, "--budget", budget, "--out", file]
        return _lines([*first, *shared], ["fit", target, "--labels", file, *shared, *fitted])

    def _options(self, *names: str) -> list[Any]:
        words: list[Any] = []
        for name in (name for name in names if name in self.given):
            words += [f"--{name.replace('_', '-')}", self.given[name]][
                : 2 - (self.given[name] is True)
            ]
        return words


def _lines(*commands: list[Any]) -> list[str]:
    """None at all if an argument was a Python object, which no command line can name."""
    if not all(isinstance(word, str | os.PathLike | int | float) for c in commands for word in c):
        return []
    words = ([os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in c] for c in commands)
    return [shlex.join(["ferryman", *each]) for each in words]


def next_steps(
    target: TargetAudit, source_accuracy: float | None, commands: Commands
) -> list[Step]:
    """The most urgent first."""
    estimate, outcome = target.estimate, grade(target, source_accuracy)
    if target.broken_share:
        return [Step("Fix the image feed and audit again. Labelling these images would not help.")]
    steps, calm = [], outcome == "holds"
    if target.unrelated:
        steps.append(Step("Look at the target's images, and check that they are the right ones."))
    if not calm and (faults := [cause for cause in target.causes if cause in CAMERA_FAULTS]):
        steps.append(
            Step(f"Check the camera and the lighting ({', '.join(faults)}), and audit again.")
        )
    if "novel" in target.causes and target.novel_share:
        steps.append(
            Step("Look at the novel images. If they show new classes, label some of each.")
        )
    budget = min(_TO_LABEL, target.n - target.n_labelled)
    unsure = estimate.method in ("label-free", None) or width_of(estimate) > _WIDE_RANGE
    if unsure and budget and not calm:
        text = f"Have someone label {budget} random images, which measures the accuracy."
        note = "The first command chooses them, and the second audits again with their labels."
        steps.append(Step(text, commands.to_measure(budget), note))
    if outcome in ("weakens", "breaks"):
        steps += _steps_to_adapt(target, source_accuracy, commands)
    if target.passed is False and not steps:
        steps.append(Step("The classifier is too weak for this threshold. Fit it on more labels."))
    if not (steps or calm):
        steps.append(Step("Audit more labelled images, since these are too few to tell."))
    return steps or [Step(NOTHING)]


def _steps_to_adapt(target: TargetAudit, usual: float | None, commands: Commands) -> list[Step]:
    text = "Adapt the classifier: label some of the new images, and fit it with the source."
    if worst := [row.name for row in by_accuracy_lost(target) if row.damaged][:3]:
        text += f" Start with {listed(worst)}, where the most accuracy is lost."
    steps, refit = [Step(text, commands.to_adapt(target))], target.target_mean_accuracy
    if refit is not None and refit < (usual or 0) - LARGE_LOSS:
        steps.append(
            Step(
                "Try another encoder, or refine this one on the new images. With this encoder, "
                "even a classifier that uses the target's own class means is only "
                f"{percent(refit)} accurate."
            )
        )
    return steps
