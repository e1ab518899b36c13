"""`audit`: will an encoder and its classifier work on other data?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ferryman.core.atomic import check_writable
from ferryman.core.errors import FerrymanError, require_at_least, require_between, require_choice
from ferryman.core.formats import FORMAT
from ferryman.core.progress import progress
from ferryman.core.results import Result, Table, number, percent
from ferryman.data.choice import SharedColumn
from ferryman.report.verdict import verdict
from ferryman.shift.auditor import Auditor
from ferryman.shift.findings import SourceAudit, TargetAudit
from ferryman.workflows.support.audit_folder import write_audit
from ferryman.workflows.support.audit_sides import AuditSides, check_classes
from ferryman.workflows.support.audit_views import ViewAudit
from ferryman.workflows.support.classes import classes_of, labelled_part
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike, target_inputs
from ferryman.workflows.support.model import load_model
from ferryman.workflows.support.verb import verb

_MOST_NEGATIVES = 8


@dataclass
class AuditResult(Result):
    """`passed` is None without `fail_under`."""

    source: SourceAudit
    targets: list[TargetAudit]
    classifier: str
    encoder: str | None
    normalized: bool
    negatives: int
    seed: int
    fail_under: float | None
    passed: bool | None
    out: Path | None
    format: int = FORMAT

    def summary(self) -> list[str | Table]:
        header = [
            "target",
            "images",
            "accuracy",
            "estimate",
            "mean shift",
            "floor",
            "drift p",
            "novel",
        ]
        parts: list[str | Table] = [
            f"Source {self.source.name}: {self.source.n:,} images, {len(self.source.classes)} "
            f"classes, {self.classifier} accuracy {percent(self.source.accuracy)}",
            Table(header, [_row(target) for target in self.targets]),
            *(f"{target.name}: {target.verdict}" for target in self.targets),
        ]
        if self.passed is not None:
            parts.append(f"{'Passed' if self.passed else 'Failed'} --fail-under {self.fail_under}.")
        return parts + ([f"The report is {self.out / 'report.html'}."] if self.out else [])


def _row(target: TargetAudit) -> list[str]:
    guess = target.estimate if 0 < target.n_labelled < target.n else target.label_free_estimate
    span = "" if guess.accuracy is None else f" ({guess.low:.0%} to {guess.high:.0%})"
    shift, novel = ("~" * (name in target.estimated) for name in ("mean_shift", "novel_share"))
    return [
        target.name,
        f"{target.n:,}",
        percent(target.accuracy),
        percent(guess.accuracy) + span,
        shift + number(target.mean_shift),
        number(target.mean_shift_floor),
        number(target.drift.p_value),
        novel + percent(target.novel_share),
    ]


@verb
def audit(
    source: Data,
    *targets: Data,
    target: Data = None,
    encoder: EncoderSpec = None,
    model: PathLike | None = None,
    out: PathLike | None = None,
    normalize: bool = True,
    fail_under: float | None = None,
    negatives: int = 2,
    latent: str = "kmeans",
    latent_classes: int | None = None,
    n_views: int = 4,
    view_epsilon: float | None = None,
    sigma: float = 1.0,
    image_size: int | None = None,
    layer: str = "backbone",
    source_labels: Labels = None,
    source_split: str | None = None,
    source_domain: str | None = None,
    target_labels: Labels = None,
    target_split: str | Sequence[str] | None = None,
    target_domain: str | Sequence[str] | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> AuditResult:
    """Audit transfer from `source` to each target, which may have all, some or none of its labels.

    The audited classifier is `model`, else the embeddings' own `logits`, else the nearest source
    mean. A few target labels must be a random sample for the interval to be valid. `out` gets
    audit.json, report.html and novelty.csv. For a source without labels, `latent` makes classes
    of `kmeans` clusters or of single `images`.
    """
    require_between("--fail-under", fail_under, 0, 1)
    require_between("--negatives", negatives, 1, _MOST_NEGATIVES)
    require_between("--sigma", sigma, 0.01, 1)
    require_at_least("--latent-classes", latent_classes, 2)
    require_at_least("--n-views", n_views, 1)
    require_at_least("--view-epsilon", view_epsilon, 0)
    require_choice("--latent", latent, ("kmeans", "images"))
    folder = None if out is None else Path(out)
    if folder:
        check_writable(folder, folder=True)
    loaded = None if model is None else load_model(model)
    if loaded and encoder is None:
        encoder, layer = loaded.encoder, loaded.layer
    embedding = Embedding(encoder, image_size, device, skip_unreadable, layer, seed)
    warnings = embedding.warnings
    column = SharedColumn(label_column)

    origin = Input(source, "source", source_labels, source_split, source_domain, column)
    opened = [origin.open(warnings, limit, seed)]
    if classes_of(opened[0]):
        if latent_classes:
            raise FerrymanError(f"{origin.name} has labels. Leave out --latent-classes.")
        opened[0] = labelled_part(opened[0], "--source-labels", warnings)
    given = [*targets, *([] if target is None else [target])]
    for each in target_inputs(given, target_labels, target_split, target_domain, column):
        opened.append(replace(each.open(warnings, limit, seed, keep_labelled=True), name=each.name))
    column.check_found()
    warnings += check_classes(opened[0], opened[1:])
    embedded = embedding.embed_all(*opened)
    sides = AuditSides(embedded[0], embedded[1:], loaded, normalize, warnings)
    with_views = ViewAudit(embedding, n_views, normalize)

    names: list[str] = []
    if latent == "images":
        findings = [with_views.by_image(opened, embedded, i) for i in range(1, len(opened))]
        summary = SourceAudit(embedded[0].name, len(embedded[0]), {}, latent, None)
    else:
        auditor, prepared = sides.prepared(latent_classes, negatives, seed)
        names, findings = auditor.names, []
        summary = _source_summary(embedded[0].name, auditor)
        summary.dm = with_views.reference(embedded[0], auditor.source, names)
        with progress("Auditing", len(prepared)) as report:
            for position, each_target in enumerate(prepared, 1):
                findings.append(auditor.audit(each_target))
                with_views.certify(
                    findings[-1], opened[position], embedded[position], view_epsilon, sigma
                )
                report(position)
    for found in findings:
        found.verdict = verdict(found, summary.accuracy)
        warnings += [f"{found.name}: {warning}" for warning in found.warnings]

    gated = [found.gated_accuracy for found in findings]
    passed = None if fail_under is None else all(a is not None and a >= fail_under for a in gated)
    result = AuditResult(
        summary,
        findings,
        sides.classifier,
        embedded[0].meta.get("encoder"),
        normalize,
        negatives,
        seed,
        fail_under,
        passed,
        folder,
        warnings=warnings,
    )
    if folder:
        write_audit(result, folder, opened[1:], names)
    return result


def _source_summary(name: str, auditor: Auditor) -> SourceAudit:
    side, scores = auditor.source, auditor.scores
    counts = {auditor.names[label]: int(side.counts[label]) for label in side.classes}
    if auditor.latent or scores is None:
        return SourceAudit(name, len(side), counts, "kmeans" if auditor.latent else None, None)
    return SourceAudit(
        name, len(side), counts, None, float((scores.argmax(1) == side.labels).mean())
    )
