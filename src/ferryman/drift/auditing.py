"""A whole audit: fit a reference to the source, and audit each target in turn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.classes import classes_of
from ferryman.data.duplicates import warn_of_overlap
from ferryman.data.groups.finding import check_groups, grouped
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.origin import images_if_any
from ferryman.drift.auditor import audit_target, without_classes
from ferryman.drift.causes import NO_PIXELS
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.drift.highlights import typical
from ferryman.drift.judge import Audited, JudgeChoice
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.reference import Reference, check_classes, files_have_logits, points_of
from ferryman.drift.theory_figures import SourceFigures
from ferryman.drift.views import AuditedSet, ViewAudit
from ferryman.theory.points import LabelledPoints

if TYPE_CHECKING:
    from ferryman.models.predictor import Predictor


@dataclass(frozen=True)
class AuditOptions:
    """The options of `audit` that have these names. `target_labels` has one entry per target."""

    target_labels: list[object]
    normalize: bool
    negatives: int
    latent: str
    latent_classes: int | None
    n_views: int
    view_epsilon: float | None
    sigma: float
    groups: str
    judge: JudgeChoice
    settings: Settings

    @property
    def seed(self) -> int:
        return self.settings.seed


@dataclass(frozen=True)
class Audit:
    """The findings. `classifier` is the kind that was audited, and `sets` begin with the source."""

    classifier: str
    source: SourceAudit
    targets: list[TargetAudit]
    sets: list[AuditedSet]


def check_sets(opened: list[ImagesOrEmbeddings], options: AuditOptions) -> None:
    """Refuse what can be refused before anything is embedded."""
    if options.latent_classes and classes_of(opened[0]):
        raise FerrymanError(
            f"{opened[0].name} has labels, so it needs no clusters. Leave out --latent-classes."
        )
    check_classes(*opened)
    check_groups(options.groups, opened[0].samples, opened[0].name)


def run_audit(
    opened: list[ImagesOrEmbeddings], predictor: "Predictor", options: AuditOptions
) -> Audit:
    """The source comes first in `opened`."""
    source, *targets = predictor.scored(*opened)
    source = grouped(source, options.groups)
    if like := source.samples.groups:
        targets = [grouped(each, options.groups, like) for each in targets]
    sets = [
        AuditedSet(each, data, images_if_any(each, data.ids, NO_PIXELS))
        for each, data in zip(opened, (source, *targets), strict=True)
    ]
    check_varied(sets[0].data)
    repeats = [
        warn_of_overlap(source, each.data, (sets[0].images, each.images)) for each in sets[1:]
    ]
    views = ViewAudit(predictor.embedder, options.n_views, options.normalize, options.seed)
    run = _by_image if options.latent == "images" else _by_class
    audit = run(sets, predictor, views, options)
    audit.source.groups = like.grouping if like else None
    audit.source.unseen_share = predictor.unseen_share(sets[0].images)
    for found, target, pairs in zip(audit.targets, sets[1:], repeats, strict=True):
        found.near_duplicates = pairs
        found.unseen_share = predictor.unseen_share(target.images)
    return audit


def _by_class(
    sets: list[AuditedSet], predictor: "Predictor", views: ViewAudit, options: AuditOptions
) -> Audit:
    source, *targets = sets
    kind = "model"
    if not predictor.name:
        kind = "logits" if files_have_logits(*(each.data for each in sets)) else "nearest-mean"
    named = len(classes_of(*(each.data for each in targets)))
    reference = Reference(
        source.data,
        source.images if any(each.images for each in targets) else None,
        uses_logits=kind != "nearest-mean",
        normalize=options.normalize,
        n_clusters=options.latent_classes or (named if named > 1 else None),
        seed=options.seed,
        record=predictor.record,
    )
    reference.warn_of_flaws(predictor.name)
    side, predictions = reference.source.side, reference.source.predictions
    summary = SourceAudit(
        reference.name,
        len(side),
        {reference.names[label]: int(side.counts[label]) for label in side.classes},
        "kmeans" if reference.latent else None,
        predictions.accuracy(side.labels) if predictions else None,
        views.against_parts(source.data, reference),
        examples=typical(side, source.data.ids),
        cross_validated=bool(predictions and predictions.recalled),
    )
    figures, findings = SourceFigures(side, options.negatives, options.seed), []
    judge = None
    if reference.estimator and not reference.latent:
        audited = Audited(reference.source, source.images, source.data.meta, predictor.independent)
        judge = options.judge(audited)
    with progress("Auditing", len(targets)) as report:
        for target, labels in zip(targets, options.target_labels, strict=True):
            sample = fair_sample(target.data, labels, predictor.record)
            findings.append(audit_target(reference, sample, target.images, figures, judge))
            views.certify(findings[-1], target, options.view_epsilon, options.sigma)
            report(len(findings))
    return Audit(kind, summary, findings, sets)


def _by_image(
    sets: list[AuditedSet], predictor: "Predictor", views: ViewAudit, options: AuditOptions
) -> Audit:
    if predictor.name:
        warn(f"With --latent images there are no classes, so {predictor.name} is not audited.")
    (source, *targets), findings = sets, []
    before, *afters = (
        LabelledPoints(points_of(each.data, options.normalize), np.full(len(each.data), -1), 1)
        for each in sets
    )
    for target, after in zip(targets, afters, strict=True):
        findings.append(
            without_classes(
                target.data, before, after, options.seed, usable_codes(source.data.samples.groups)
            )
        )
        views.shift_by_image(findings[-1], source, target)
    summary = SourceAudit(source.data.name, len(source.data), {}, options.latent, None)
    return Audit("none", summary, findings, sets)
