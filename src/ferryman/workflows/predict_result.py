"""What `predict` returns, and how that is put into words."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ferryman.core.errors import counted
from ferryman.core.results import NOT_IN_JSON, Result, Table, percent
from ferryman.workflows.score_tables import iou_table, tag_table

if TYPE_CHECKING:
    from ferryman.models.group_shares import GroupShares
    from ferryman.models.maps.runs import Area
    from ferryman.models.predictions import Predictions
    from ferryman.models.tags.scores import TagScore
    from ferryman.stats.intervals import Rate

_ROWS_SHOWN, _SHARES_SHOWN = 20, 3


@dataclass
class PredictResult(Result):
    """What `predict` found.

    Attributes
    ----------
    classifier_name : str
        The classifier that was run.
    out : Path, str or None
        The CSV file or the folder of parts, if one was written. An address is a string.
    n : int
        The number of images that were classified.
    n_novel : int or None
        The number of images that were flagged as novel. It is None unless Ferryman fitted the
        model.
    classes : dict of str to int
        How often each class was predicted.
    accuracy : float or None
        The accuracy on the labelled images, apart from any that the model is known to have been
        fitted on.
    interval : dict of str to float, or None
        The `low` and `high` ends of the accuracy's 95% interval.
    n_scored : int
        The number of labels that the accuracy rests on.
    engine : {'float32', 'int8', 'float16'}
        The arithmetic in which the network ran.
    n_review : int or None
        The number of predictions that a person should check. It is None unless the model was
        fitted with `max_error`.
    by_group : list of GroupShares
        With `by`, each group's `name`, its `n`, `n_novel` and `n_review` images, and its commonest
        `label`. `classes` gives each class's `share`, with the `low` and `high` ends of its 95%
        interval.
    recall : dict of str to Rate
        For each true class, the `value` of the fraction of its `n` images that were predicted
        correctly, with the `low` and `high` ends of its 95% interval.
    threshold : float or None
        For defects, the score above which an image fails.
    maps : Path or None
        The folder of maps, if one was written.
    tags : dict of str to TagScore
        For tags and labelled images, each tag's `threshold`, `precision`, `recall` and
        `average_precision`. The accuracy is then the mean F1 score of an image.
    areas : list of Area
        For a map, each scene's `id` with each class's `label`, `pixels`, `share` and, if the scene
        states its pixel size, `square_metres`. `classes` then counts pixels.
    iou : dict of str to float
        For a map with labels, each class's intersection over union.
    predictions : Predictions
        The label, the confidence and the probabilities of each image, or its score and its map.
        The JSON leaves them out.
    """

    classifier_name: str
    out: Path | str | None
    n: int
    n_novel: int | None
    classes: dict[str, int]
    accuracy: float | None = None
    interval: dict[str, float] | None = None
    n_scored: int = 0
    engine: str = "float32"
    n_review: int | None = None
    by_group: "list[GroupShares]" = field(default_factory=list)
    recall: "dict[str, Rate]" = field(default_factory=dict)
    threshold: float | None = None
    maps: Path | None = None
    tags: "dict[str, TagScore]" = field(default_factory=dict)
    areas: "list[Area]" = field(default_factory=list)
    iou: dict[str, float] = field(default_factory=dict)
    predictions: "Predictions" = field(kw_only=True, repr=False, metadata=NOT_IN_JSON)

    def summary(self) -> list[str | Table]:
        done = f"Classified {counted(self.n, 'image')}"
        if self.out and not self.by_group:
            done = f"Wrote {counted(self.n, 'prediction')} to {self.out}"
        novel = "" if self.n_novel is None else f", {self.n_novel:,} of them flagged as novel"
        parts: list[str | Table] = [f"Classifier: {self.classifier_name}", f"{done}{novel}."]
        if self.n_review is not None:
            parts.append(
                f"A person should review {self.n_review:,} ({self.n_review / self.n:.0%})."
            )
        if self.threshold is not None:
            parts += self._failures(self.threshold)
        else:
            parts += self._score("Accuracy", "labelled image")
        if self.by_group:
            return [*parts, *self._groups()]
        return [*parts, self._counts() if self.out or self.n > _ROWS_SHOWN else self._each_image()]

    def _score(self, measure: str, unit: str) -> list[str]:
        if not (span := self.interval):
            return []
        return [
            f"{measure} on {counted(self.n_scored, unit)}: {percent(self.accuracy)} "
            f"(95% interval {percent(span['low'])} to {percent(span['high'])})."
        ]

    def _failures(self, threshold: float) -> list[str]:
        normal, defect = self.predictions.classes
        lines = [f"{self.classes[defect]:,} of them failed, with a score above {threshold:.2f}."]
        for name, what in (
            (defect, "defective images that failed"),
            (normal, "good images that passed"),
        ):
            if rate := self.recall.get(name):
                lines.append(
                    f"Labelled {what}: {round(rate.value * rate.n):,} of {rate.n:,}, or {rate}."
                )
        if self.maps:
            lines.append(f"The maps are in {self.maps}, and its index.html shows the worst parts.")
        return lines

    def _groups(self) -> list[str | Table]:
        def largest(group: "GroupShares") -> str:
            ranked = sorted(group.classes.items(), key=lambda pair: -pair[1].share)
            return ", ".join(
                f"{name} {each.share:.0%} ({each.low:.0%} to {each.high:.0%})"
                for name, each in ranked[:_SHARES_SHOWN]
                if each.share >= 0.005
            )

        heading, shown = "largest classes, with 95% intervals", largest
        if self.threshold is not None:
            heading, shown = "label", lambda group: group.label
        rows = [[each.name, f"{each.n:,}", shown(each)] for each in self.by_group[:_ROWS_SHOWN]]
        where = f"{self.out} has" if self.out else "--out and --json give"
        return [
            Table(["group", "images", heading], rows),
            f"{where} every class of every group.",
        ]

    def _counts(self) -> Table:
        commonest = Counter(self.classes).most_common(_ROWS_SHOWN)
        rows = [[name, f"{n:,}"] for name, n in commonest if n or len(self.classes) <= _ROWS_SHOWN]
        return Table(["label", "images"], rows)

    def _each_image(self) -> Table:
        found = self.predictions
        figure, values = found._figures(len(found))
        rows = zip(found.ids, found.labels, values, strict=True)
        if found.review is None:
            return Table(["image", "label", figure], [*map(list, rows)])
        flagged = [
            [*row, "yes" if flag else "no"] for row, flag in zip(rows, found.review, strict=True)
        ]
        return Table(["image", "label", "confidence", "review"], flagged)


@dataclass
class TagPredictResult(PredictResult):
    def summary(self) -> list[str | Table]:
        done = f"Tagged {counted(self.n, 'image')}" + f", in {self.out}" * bool(self.out)
        table = self._counts() if self.out or self.n > _ROWS_SHOWN else self._each_image()
        scores: list[str | Table] = (
            [*self._score("Mean F1 score", "labelled image"), tag_table(self.tags)]
            if self.tags
            else []
        )
        return [f"Model: {self.classifier_name}", f"{done}.", table, *scores]


@dataclass
class MapPredictResult(PredictResult):
    def summary(self) -> list[str | Table]:
        total, rows = max(1, sum(self.classes.values())), []
        for name, pixels in Counter(self.classes).most_common(_ROWS_SHOWN):
            metres = [each.square_metres for each in self.areas if each.label == name]
            area = counted(pixels, "pixel") if None in metres else _area(sum(filter(None, metres)))
            rows.append([name, percent(pixels / total), area])
        parts: list[str | Table] = [
            f"Mapped {counted(self.n, 'scene')} with {self.classifier_name}.",
            Table(["class", "share", "area"], rows),
            *self._score("Accuracy", "labelled point"),
        ]
        if self.iou:
            parts.append(iou_table({k: each.value for k, each in self.recall.items()}, self.iou))
        parts += [f"{self.out} has each scene's areas."] * bool(self.out)
        where = f"The maps are in {self.maps}, and its index.html shows them."
        return [*parts, where if self.maps else "To keep the maps, pass --maps."]


def _area(square_metres: float) -> str:
    if square_metres >= 1e5:
        return f"{square_metres / 1e6:,.2f} km²"
    return f"{square_metres:,.0f} m²" if square_metres >= 10 else f"{square_metres * 1e6:,.3f} mm²"
