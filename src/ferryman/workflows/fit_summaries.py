"""The results of `fit` for the other tasks. They have its attributes, and their own summaries."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ferryman.core.errors import counted
from ferryman.core.results import NOT_IN_JSON, Table, percent
from ferryman.workflows.fit_result import SHOWN, FitResult
from ferryman.workflows.score_tables import iou_table, tag_table

if TYPE_CHECKING:
    from ferryman.data.scenes.points import Points
    from ferryman.models.defects.fitting import Detection
    from ferryman.models.maps.scale import Scale


@dataclass
class DefectFitResult(FitResult):
    """The same attributes, with the summary for defects."""

    detection: "Detection" = field(kw_only=True)

    def summary(self) -> list[str | Table]:
        from ferryman.models.defects.fitting import counts_groups

        found, units = self.detection, "groups of " * counts_groups(self.groups) + "good images"
        defects = f" and {counted(found.n_defects, 'defective one')}" * bool(found.n_defects)
        parts: list[str | Table] = [
            f"Fitted a detector from {counted(found.n_good, 'good image')}{defects}.",
            *self._held_out(),
            f"An image fails if its score is above {found.threshold:.2f}. That is calibrated on "
            f"{found.n_calibration:,} held-out {units}, so that at most "
            f"{percent(found.false_alarms)} of new good images fail on average.",
        ]
        if found.more_for_one_percent:
            parts.append(f"A rate of 1% needs {found.more_for_one_percent:,} more {units}.")
        if found.recall:
            parts.append(f"Of the defects, it found {found.recall} while they were held out.")
        if len(self.recall) > 1:
            weakest = sorted(self.recall.items(), key=lambda pair: pair[1])[:SHOWN]
            parts.append(Table(["kind", "recall"], [[k, percent(each)] for k, each in weakest]))
        return [*parts, *self._likely_suspects(), f"The model is in {self.out}."]

    def _held_out(self) -> list[str]:
        if self.groups and self.groups.too_few:
            return [
                f"They form only {self.groups}, so good parts from a new one may fail more often."
            ]
        return [f"The good ones form {self.groups}, which were held out whole."] * bool(self.groups)

    def _likely_suspects(self) -> list[str | Table]:
        rows = [
            [s.id, f"{s.score:.2f}", "left out" if s.id in self.detection.left_out else "good"]
            for s in self.suspects[:SHOWN]
        ]
        opening = (
            f"Good images that may be defective: {len(self.suspects):,}. Removing any that are "
            "lowers the threshold. `ferryman label --task defects` shows them with their maps."
        )
        return [opening, Table(["image", "score", "counted as"], rows)] if rows else []


@dataclass
class TagFitResult(FitResult):
    def summary(self) -> list[str | Table]:
        parts: list[str | Table] = [
            f"Fitted a model for {counted(len(self.classes), 'tag')}, from {self._images_used()}.",
            *self._scope(),
        ]
        if span := self.interval:
            parts.append(
                "On held-out images, the mean F1 score is "
                f"{percent(self.cross_validation[self.method])} "
                f"(95% interval {span['low']:.0%} to {span['high']:.0%})."
            )
            parts.append(tag_table(self.tags))
        return [*parts, *self._likely_suspects(), f"The model is in {self.out}."]


@dataclass
class MapFitResult(FitResult):
    points: "Points" = field(kw_only=True, repr=False, metadata=NOT_IN_JSON)
    scale: "Scale" = field(kw_only=True)

    def summary(self) -> list[str | Table]:
        scenes = counted(len({*self.points.scenes}), "scene")
        return [
            f"Fitted a map of {len(self.classes):,} classes, from "
            f"{counted(self.n_labelled, 'point')} on {scenes}. {self.scale}",
            *self._figures(),
            f"The model is in {self.out}.",
        ]

    def _figures(self) -> list[str | Table]:
        if not (self.groups and (span := self.interval)):
            return [
                "Its accuracy cannot be told. That takes 20 points which were not chosen to teach, "
                "in three or more scenes or parts of one. `ferryman label --task map` draws them."
            ]
        by, accuracy = self.groups.by, percent(self.cross_validation[self.method])
        scope = "other parts of the same scenes" if by == "block" else "new ones"
        held = f"{by}s" if by in ("scene", "block") else f"groups by {by!r}"
        weighting = [
            "The labels may not be a random sample, so each class counts by its share of the map. "
            "If they avoid edges and doubtful places, these figures are too high."
        ]
        return [
            f"{self.groups.n:,} {held} were held out in turn, so the figures are for {scope}. The "
            f"accuracy is {accuracy} (95% interval {span['low']:.0%} to {span['high']:.0%}).",
            iou_table(self.recall, self.iou),
            *weighting * (not self.points.representative),
        ]
