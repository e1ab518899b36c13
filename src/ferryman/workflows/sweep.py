"""`sweep`: accuracy against class-mean shift, under common corruptions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack, cast

from ferryman.core.atomic import atomic_folder, write_json
from ferryman.core.formats import FORMAT
from ferryman.core.options import Option, PathLike
from ferryman.core.outputs import claim_folder, json_with
from ferryman.core.results import Result, Table, number, percent
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.data.images import ImageSet


@dataclass(frozen=True)
class SweepPoint:
    """`accuracy` is the tested classifier's. `latent_mean_shift` uses clusters for labels."""

    corruption: str
    severity: int
    accuracy: float
    source_mean_accuracy: float
    mean_shift: float
    latent_mean_shift: float


@dataclass
class SweepResult(Result):
    """What `sweep` measured.

    Attributes
    ----------
    classifier_name : str
        The classifier that was tested.
    points : list of SweepPoint
        For each `corruption` and `severity`, the `accuracy` and the `mean_shift`.
    rank_correlation, latent_rank_correlation : float or None
        Spearman's correlation of accuracy and class-mean shift over the corrupted copies, with the
        classes taken from the labels and from clusters.
    approximate : list of str
        The corruptions that only approximate the published ones.
    out : Path or None
        As given.
    """

    classifier_name: str
    points: list[SweepPoint]
    rank_correlation: float | None
    latent_rank_correlation: float | None
    approximate: list[str]
    out: Path | None
    format: int = FORMAT

    def series(self, shift: str = "mean_shift") -> dict[str, list[tuple[float, float]]]:
        """Each corruption's pairs of shift and accuracy."""
        return {
            name: [(getattr(point, shift), point.accuracy) for point in points]
            for name, points in groupby(self.points, lambda point: point.corruption)
        }

    def summary(self) -> list[str | Table]:
        rows = [
            [
                name + "*" * (name in self.approximate),
                " ".join(percent(accuracy) for _, accuracy in pairs),
                " ".join(number(shift) for shift, _ in pairs),
            ]
            for name, pairs in self.series().items()
        ]
        return [
            f"Classifier: {self.classifier_name}",
            Table(["corruption", "accuracy by severity", "class-mean shift by severity"], rows),
            *(["* This only approximates the published corruption."] if self.approximate else []),
            f"Rank correlation of accuracy and class-mean shift: {number(self.rank_correlation)}",
        ]


@verb("train/ test/ --encoder run --limit 1000 --out sweep")
def sweep(
    source: Annotated[
        Any, o.data_option("Images or embeddings of the domain that you know.", "SOURCE")
    ],
    test: Annotated[Any, o.data_option("Labelled images to corrupt, or CIFAR-10-C.", "TEST")],
    *,
    encoder: Annotated[
        Any, o.encoder_option("By default, the features before the model's head are used.")
    ] = None,
    model: Annotated[
        Any,
        o.model_option("The classifier to test.", "By default, the nearest source mean is used."),
    ] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    out: Annotated[
        PathLike | None, o.path_option("A folder for sweep.json and sweep.png.", "DIR")
    ] = None,
    corruptions: Annotated[
        str | Sequence[str] | None,
        Option(
            "The corruptions to apply, separated by commas. Default: all 15.",
            "NAMES",
            "str or list of str",
        ),
    ] = None,
    severities: Annotated[
        str | Sequence[int] | None,
        Option(
            "The severities to apply, separated by commas. Default: 1 to 5.",
            "LEVELS",
            "str or list of int",
        ),
    ] = None,
    normalize: o.Normalize = True,
    image_size: o.ModelSize = None,
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    test_labels: o.Labels = None,
    test_split: o.Split = None,
    test_domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[EmbeddingOptions],
) -> SweepResult:
    """Measure accuracy and shift under 75 corruptions.

    The images of `test` are corrupted in 15 ways at 5 severities. If it is CIFAR-10-C, its own
    corrupted images are used.

    Returns
    -------
    SweepResult
        One point for the clean images and for each corrupted copy.

    Examples
    --------
    >>> result = ferryman.sweep("train", "test", encoder="run", corruptions="contrast")
    >>> [point.severity for point in result.points]
    [0, 1, 2, 3, 4, 5]
    """
    from ferryman.data.classes import classes_of
    from ferryman.data.sources import LabelUse, Source
    from ferryman.drift.corruptions import Corruptions, rank_correlation, score_variants
    from ferryman.drift.reference import check_classes
    from ferryman.embedding.provenance import open_for
    from ferryman.models.predictors import STAND_INS, model_spec, open_predictor
    from ferryman.report.plots import draw_shift_plot, is_shift_plot
    from ferryman.workflows.tasks import require_classes

    settings, folder = Settings(**shared), None if out is None else Path(out)
    files = {"sweep.json": json_with("points", "rank_correlation"), "sweep.png": is_shift_plot}
    if folder:
        inputs = [source, test, encoder, model, weights, classes, source_labels, test_labels]
        claim_folder(folder, files, overwrite, inputs)
    spec = model_spec(model, weights=weights, classes=classes, mean=mean, std=std)
    require_classes(spec, "sweep")
    origin = Source(source, source_labels, source_split, source_domain, "source", LabelUse.REQUIRED)
    clean = Source(test, test_labels, test_split, test_domain, "test", LabelUse.REQUIRED, True)
    chosen = Corruptions(corruptions, severities, clean.path)
    sources = [origin] if chosen.published else [origin, clean]
    known, *images = open_for(settings, *sources, model=spec, encoder=encoder)
    predictor = open_predictor(spec, encoder, settings, image_size, labelled=known)
    predictor.embedder.expect(known, *images)
    if images:
        variants = chosen.generated(cast("ImageSet", images[0]), predictor.side(), settings)
    else:
        variants = chosen.stored(classes_of(known), settings)
    check_classes(known, variants[0][2])
    embedded = predictor.audited(predictor.embedder.embed_all(known)[0])
    scores = score_variants(
        embedded, variants, predictor.scored, spec is not None, normalize, settings.seed
    )
    points = [
        SweepPoint(k, s, **vars(each)) for (k, s, _), each in zip(variants, scores, strict=True)
    ]
    corrupted = [point for point in points if point.severity]
    result = SweepResult(
        predictor.name or STAND_INS["nearest-mean"],
        points,
        rank_correlation([(point.mean_shift, point.accuracy) for point in corrupted]),
        rank_correlation([(point.latent_mean_shift, point.accuracy) for point in corrupted]),
        chosen.approximate,
        folder,
    )
    if folder:
        title = f"Rank correlation {number(result.rank_correlation)}"
        with atomic_folder(folder, files) as new:
            write_json(new / "sweep.json", result.to_dict())
            draw_shift_plot(result.series(), title, new / "sweep.png")
    return result
