"""`predict`: a model's label, confidence and novelty flag for each image."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option, PathLike
from ferryman.core.results import NOT_IN_JSON, Result, Table, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.models.group_shares import GroupShares
    from ferryman.models.predictions import Predictions
    from ferryman.stats.intervals import Rate

_ROWS_SHOWN, _SHARES_SHOWN = 20, 3


@dataclass
class PredictResult(Result):
    """What `predict` found.

    Attributes
    ----------
    classifier_name : str
        The classifier that was run.
    out : Path or None
        The CSV file, if one was written.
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
        The folder of heat maps, if one was written.
    predictions : Predictions
        The label, the confidence and the probabilities of each image, or its score and its map.
        The JSON leaves them out.
    """

    classifier_name: str
    out: Path | None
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
        elif span := self.interval:
            parts.append(
                f"Accuracy on {counted(self.n_scored, 'labelled image')}: {percent(self.accuracy)} "
                f"(95% interval {percent(span['low'])} to {percent(span['high'])})."
            )
        if self.by_group:
            return [*parts, *self._groups()]
        return [*parts, self._counts() if self.out or self.n > _ROWS_SHOWN else self._each_image()]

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


@verb("new_photos/ --model model --out predictions.csv")
def predict(
    data: o.Data,
    *,
    model: Annotated[Any, o.model_option("The classifier.")],
    out: Annotated[
        PathLike | None,
        o.path_option("The CSV file to write. Without it, only a summary is shown.", "FILE"),
    ] = None,
    by: Annotated[
        str | None,
        Option(
            "Give one row per group, with its class proportions. The group is a column, folder, or "
            "a regular expression that takes it from an image's id.",
            "COLUMN",
        ),
    ] = None,
    maps: Annotated[
        PathLike | None,
        o.path_option(
            "For defects, a folder for each image's heat map and a page of the worst parts.", "DIR"
        ),
    ] = None,
    encoder: Annotated[
        Any, o.encoder_option("It is needed only for a model that was fitted on embeddings.")
    ] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    image_size: o.ModelSize = None,
    labels: Annotated[Any, o.labels_option("They are used only to measure the accuracy.")] = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> PredictResult:
    """Classify images, or pass and fail them with a model for defects.

    The file has the columns id, label, confidence and novel. Only a model from fit or label has
    calibrated confidences and can flag novel images; for any other, the last column is empty.
    A model that was fitted with --max-error adds the column review, and labelled images add
    true_label. With `fast`, a further column names the engine. For defects, the columns are id,
    label, score and boxes.

    Returns
    -------
    PredictResult
        The predictions, their counts, and the accuracy if the images have labels.

    Examples
    --------
    >>> model = ferryman.fit("photos", encoder="run", out="model")
    >>> ferryman.predict("field", model=model, out="predictions.csv").n
    30
    >>> ferryman.predict("field", model=model).predictions.probabilities.shape
    (30, 3)
    """
    from ferryman.data.groups.rules import stated_rule
    from ferryman.data.origin import images_of
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.network import NetworkSpec
    from ferryman.embedding.provenance import open_for
    from ferryman.models.defects.predictor import DefectPredictor
    from ferryman.models.predicting import predict_all, predict_by_group
    from ferryman.models.prediction_files import claim_predictions
    from ferryman.models.predictors import open_predictor
    from ferryman.report.heat_maps import MapFolder

    settings, out = Settings(**shared), None if out is None else Path(out)
    if out:
        claim_predictions(out, overwrite, [data, model, encoder, weights, classes, labels])
    spec = NetworkSpec.of(model, weights=weights, classes=classes, mean=mean, std=std)
    use = LabelUse.UNREAD if settings.label_column is None else LabelUse.ASIDE
    source = Source(data, labels, split, domain, label_use=use)
    (opened,) = open_for(settings, source, model=spec, encoder=encoder)
    rule = None if by is None else stated_rule(by, opened.samples, opened.name, "--by")
    predictor = open_predictor(spec, encoder, settings, image_size)
    defects = predictor if isinstance(predictor, DefectPredictor) else None
    if maps is not None and not defects:
        raise FerrymanError(
            f"{predictor.name} gives each image a class, and has no maps. Leave out --maps, or fit "
            "a model for defects with --normal."
        )
    folder = None if maps is None else MapFolder(Path(maps), opened.ids, overwrite, [data, model])
    if rule:
        scored, by_group = predict_by_group(predictor, opened, rule, out, settings.seed)
    else:
        scored, by_group = predict_all(predictor, opened, out), []
    found = scored.predictions
    if folder and defects:
        folder.write(defects.loaded, images_of(opened), found)
    return PredictResult(
        str(predictor.name),
        out,
        len(found),
        None if found.novel is None else int(found.novel.sum()),
        dict.fromkeys(found.classes, 0) | Counter(found.labels),
        scored.accuracy,
        scored.interval,
        scored.n_scored,
        scored.engine,
        None if found.review is None else int(found.review.sum()),
        by_group,
        scored.recall,
        defects.model.threshold if defects else None,
        folder.folder if folder else None,
        predictions=found,
    )
