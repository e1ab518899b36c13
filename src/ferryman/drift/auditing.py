"""A whole audit: one source, and each target in turn."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import progress
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied, warn_of_overlap
from ferryman.data.classes import classes_of
from ferryman.data.images import ImageSet
from ferryman.data.sources import Opened
from ferryman.drift.appearance import Appearance
from ferryman.drift.auditor import audit_target
from ferryman.drift.explaining import Pictured
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.drift.highlights import typical
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.reference import Reference, check_classes, files_have_logits
from ferryman.drift.traits import looks_of
from ferryman.drift.views import ViewAudit
from ferryman.models.training_record import TrainingRecord

if TYPE_CHECKING:
    from ferryman.embedding.embedder import Embedder


@dataclass(frozen=True)
class AuditPlan:
    normalize: bool
    negatives: int
    latent: str
    latent_classes: int | None
    n_views: int
    view_epsilon: float | None
    sigma: float
    seed: int


def check_sets(opened: list[Opened], plan: AuditPlan) -> None:
    """What can be refused before anything is embedded."""
    if plan.latent_classes and classes_of(opened[0]):
        raise FerrymanError(f"{opened[0].name} has labels. Leave out --latent-classes.")
    check_classes(*opened)


def run_audit(
    opened: list[Opened],
    embedded: list[Embeddings],
    embedder: "Embedder",
    model: str | None,
    plan: AuditPlan,
    record: TrainingRecord | None,
    label_files: list[object],
    images: list[ImageSet | None],
) -> tuple[str, SourceAudit, list[TargetAudit]]:
    """The kind of classifier that was judged, and the findings. The source comes first.

    `model` names the classifier whose logits `embedded` carry, if the user gave one, and
    `record` is what that was fitted on. `label_files` are what was given as each target's labels.
    `images` are those of `embedded`, where they can be had.
    """
    source, *targets = embedded
    check_varied(source)
    warn_of_overlap(*embedded)
    views = ViewAudit(embedder, plan.n_views, plan.normalize, plan.seed)
    first, *others = zip(opened, embedded, strict=True)
    if plan.latent == "images":
        if model:
            warn(f"With --latent images there are no classes, so {model} is not judged.")
        summary = SourceAudit(source.name, len(source), {}, plan.latent, None)
        return "none", summary, [views.by_image(first, other) for other in others]

    kind = "model" if model else "logits" if files_have_logits(*embedded) else "nearest-mean"
    named = len(classes_of(*targets))
    reference = Reference(
        source,
        uses_logits=kind != "nearest-mean",
        normalize=plan.normalize,
        n_clusters=plan.latent_classes or (named if named > 1 else None),
        negatives=plan.negatives,
        seed=plan.seed,
        record=record,
    )
    reference.warn_of_flaws()
    if model:
        reference.warn_if_misread(model)
    summary, findings = reference.summary(), []
    summary.dm = views.against_parts(source, reference)
    summary.examples = typical(reference.source, source.ids)
    usual = images[0] and any(images[1:]) and Appearance.of(images[0], reference.source.labels)
    with progress("Auditing", len(targets)) as report:
        for both, labels, own in zip(others, label_files, images[1:], strict=True):
            pictured = Pictured(usual, looks_of(own, usual.side)) if usual and own else None
            findings.append(audit_target(reference, fair_sample(both[1], labels, record), pictured))
            views.certify(findings[-1], both, plan.view_epsilon, plan.sigma)
            report(len(findings))
    return kind, summary, findings
