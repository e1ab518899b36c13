"""`audit` of a model for defects: whether more parts fail than in the source, and why."""

from datetime import date
from pathlib import Path

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import NONE
from ferryman.data.classes import class_counts
from ferryman.data.groups.finding import check_groups, grouped
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of
from ferryman.drift.auditing import AuditOptions
from ferryman.drift.failures import FailureReference, checked, in_words, with_good_groups
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.models.defects.predictor import DefectPredictor
from ferryman.report.audit_page import write_defect_audit
from ferryman.report.heat_maps import worst_parts
from ferryman.workflows.audit_result import DefectAuditResult

_PICTURED = 8
_BECAUSE = {
    "defects": ", and there seem to be more defects",
    "false-alarms": ", and they seem to be good ones",
    "unclear": "",
}


def audit_defects(
    opened: list[ImagesOrEmbeddings],
    predictor: DefectPredictor,
    options: AuditOptions,
    fail_under: float | None,
    out: Path | None,
) -> DefectAuditResult:
    model = predictor.model
    if fail_under is not None:
        raise FerrymanError(
            f"{model.name} finds defects, so there is no accuracy for --fail-under. Leave it out. "
            "`ferryman monitor add` exits with status 3 when more parts fail than usual."
        )
    check_groups(options.groups, opened[0].samples, opened[0].name)
    source, *targets = scored = predictor.scored(*opened)
    images = [images_of(each).with_ids(data.ids) for each, data in zip(opened, scored, strict=True)]
    source = with_good_groups(source, options.groups)
    reference = FailureReference.of(source, images[0], model.record, model.held_out)
    groups = source.samples.groups
    found = [
        _audited(reference, grouped(data, NONE, groups), own)
        for data, own in zip(targets, images[1:], strict=True)
    ]
    summary = SourceAudit(source.name, len(reference.scores), class_counts(source), None, None)
    summary.failure_rate, summary.groups = reference.rate, groups.grouping if groups else None
    result = DefectAuditResult(
        model.name,
        summary,
        found,
        "model",
        model.meta.get("encoder"),
        options.normalize,
        options.negatives,
        options.seed,
        None,
        None,
        out,
        date=date.today().isoformat(),
        task=model.task,
    )
    if out:
        pairs = zip(images[1:], targets, strict=True)
        worst = [
            worst_parts(predictor.loaded, own, _scores(data), _PICTURED) for own, data in pairs
        ]
        write_defect_audit(out, result.to_dict(), summary, found, worst)
    return result


def _audited(reference: FailureReference, data: Embeddings, images: ImageSet) -> TargetAudit:
    found, known = reference.assess(data, images), data.samples.targets.known
    explanations, opening = found.changes, "No more parts fail than usual."
    if found.diagnosis and found.rate.low > reference.limit:
        explanations = [checked(found.diagnosis, found.failed, data.labels), *explanations]
        opening = f"More parts fail than usual{_BECAUSE[explanations[0].cause]}."
    elif found.rate.value > reference.limit:
        opening = "There are too few images to tell whether more parts fail than usual."
    return TargetAudit(
        data.name,
        len(data),
        int(known.sum()),
        verdict=f"{opening} {in_words(found.rate, reference.rate)}",
        causes=[each.cause for each in explanations],
        accuracy=float(np.mean(found.failed == data.labels)) if known.all() else None,
        explanations=explanations,
        failure_rate=found.rate,
        ids=data.ids,
        novelty=_scores(data),
    )


def _scores(data: Embeddings) -> np.ndarray:
    return np.asarray(data.logits)[:, 1]
