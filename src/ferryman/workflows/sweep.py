"""`sweep`: accuracy against mean shift, under common corruptions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from ferryman.core.atomic import check_writable, write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed, require_choice
from ferryman.core.formats import FORMAT
from ferryman.core.labels import encode_labels, relabel
from ferryman.core.progress import progress, silenced
from ferryman.core.results import Result, Table, number, percent
from ferryman.data.choice import SharedColumn
from ferryman.data.images import ImageSet
from ferryman.data.layouts.cifar_c import CIFAR_10_CLASSES
from ferryman.data.loading import published_corruptions
from ferryman.data.parallel import readable
from ferryman.report.shift_plot import draw_shift_plot
from ferryman.shift import geometry, latent
from ferryman.shift.side import Side
from ferryman.views.corruptions import APPROXIMATE, CORRUPTIONS, SEVERITIES
from ferryman.workflows.support.audit_sides import check_classes, points_of
from ferryman.workflows.support.classes import classes_of, labelled_part
from ferryman.workflows.support.corrupted_sets import Variant, corrupted, stored_variants
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike, names_in
from ferryman.workflows.support.verb import verb


@dataclass(frozen=True)
class SweepPoint:
    """`accuracy` is the nearest source mean's. `latent_mean_shift` uses clusters, not labels."""

    corruption: str
    severity: int
    accuracy: float
    source_mean_accuracy: float
    mean_shift: float
    latent_mean_shift: float


@dataclass
class SweepResult(Result):
    """The rank correlations are Spearman's, over the corrupted points."""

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
            Table(["corruption", "accuracy by severity", "mean shift by severity"], rows),
            *(["* only approximates the published corruption"] if self.approximate else []),
            f"Rank correlation of accuracy and mean shift: {number(self.rank_correlation)}",
        ]


@verb
def sweep(
    source: Data,
    test: Data,
    *,
    encoder: EncoderSpec,
    out: PathLike | None = None,
    corruptions: str | Sequence[str] | None = None,
    severities: str | Sequence[int] | None = None,
    normalize: bool = True,
    image_size: int | None = None,
    source_labels: Labels = None,
    source_split: str | None = None,
    source_domain: str | None = None,
    test_labels: Labels = None,
    test_split: str | None = None,
    test_domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> SweepResult:
    """Corrupt the labelled `test` images in 15 ways at 5 severities, and score each set.

    If `test` is CIFAR-10-C, its own images are used. `out` gets sweep.json and sweep.png.
    """
    kinds = names_in(corruptions) or list(CORRUPTIONS)
    for kind in kinds:
        require_choice("--corruptions", kind, CORRUPTIONS)
    for level in names_in(severities):
        require_choice("--severities", level, list(map(str, SEVERITIES)))
    levels = list(map(int, names_in(severities))) or list(SEVERITIES)
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder, folder=True)
    embedding = Embedding(encoder, image_size, device, skip_unreadable, seed=seed)
    warnings = embedding.warnings
    column = SharedColumn(label_column)
    origin = Input(source, "source", source_labels, source_split, source_domain, column)
    known = labelled_part(origin.open(warnings, limit, seed), "--source-labels", warnings)

    if (
        published := published_corruptions(Path(test))
        if isinstance(test, str | os.PathLike)
        else {}
    ):
        if absent := [kind for kind in kinds if kind not in published]:
            warnings.append(f"{test} lacks {listed(absent, 15)}, which are left out.")
        variants = list(stored_variants(published, kinds, levels, limit, seed))
        if not variants:
            raise FerrymanError(
                f"{test} holds {listed(published)}. Choose those with --corruptions."
            )
    else:
        given = Input(test, "test", test_labels, test_split, test_domain, column)
        images = labelled_part(given.open_images(warnings, limit, seed), "--test-labels", warnings)
        images = readable(images, skip_unreadable)
        warnings += images.warnings
        wanted = embedding.encoder.preprocessing
        side = round(wanted.image_size / wanted.crop_share)
        variants = [("clean", 0, images)]
        variants += [(k, s, corrupted(images, k, s, side, seed)) for k in kinds for s in levels]
    column.check_found()
    if published and not set(classes_of(known)) & set(CIFAR_10_CLASSES):
        # CIFAR-10-C stores only numbers, which is how a source without CIFAR's names has them too.
        variants = [(k, s, v.with_labels(*encode_labels(v.labels))) for k, s, v in variants]
    warnings += check_classes(known, [variants[0][2]])

    points = _scored(known, variants, embedding, normalize)
    correlations = [
        _correlation(points, key, warnings) for key in ("mean_shift", "latent_mean_shift")
    ]
    approximate = [] if published else [kind for kind in kinds if kind in APPROXIMATE]
    result = SweepResult(
        points, correlations[0], correlations[1], approximate, folder, warnings=warnings
    )
    if folder:
        write_json(folder / "sweep.json", result.to_dict())
        title = f"Rank correlation {number(result.rank_correlation)}"
        draw_shift_plot(result.series(), title, folder / "sweep.png")
    return result


def _scored(
    known: ImageSet | Embeddings, variants: list[Variant], embedding: Embedding, normalize: bool
) -> list[SweepPoint]:
    (embedded,) = embedding.embed_all(known)
    names = classes_of(known, variants[0][2])

    def side_of(data: Embeddings) -> Side:
        return Side(
            points_of(data, normalize), relabel(data.labels, data.class_names, names), len(names)
        )

    source = side_of(embedded)
    clusters = latent.clustered(source.points, len(source.classes), embedding.seed)
    points: list[SweepPoint] = []
    with progress("Sweeping", len(variants)) as report:
        for kind, severity, images in variants:
            report(len(points), kind)
            with silenced():
                target = side_of(
                    embedding.embed_all(embedded, images, warn_of_overlap=not points)[1]
                )
            accuracies = geometry.accuracies(source, target)
            matched = latent.matched_clusters(clusters, target.points, embedding.seed)
            points.append(
                SweepPoint(
                    kind,
                    severity,
                    accuracies["nearest_source_mean_accuracy"],
                    accuracies["source_mean_accuracy"],
                    float(np.nanmean(geometry.class_shifts(source, target))),
                    float(np.nanmean(geometry.class_shifts(clusters, matched))),
                )
            )
    return points


def _correlation(points: list[SweepPoint], shift: str, warnings: list[str]) -> float | None:
    pairs = np.array([(getattr(p, shift), p.accuracy) for p in points if p.severity])
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        warnings.append(
            "The points are too few or too alike for a rank correlation, which is null."
        )
        return None
    return float(spearmanr(pairs[:, 0], pairs[:, 1]).statistic)
