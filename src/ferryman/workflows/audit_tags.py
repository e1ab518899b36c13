"""`audit` of a model for tags: its F1 score on each target, tag by tag where there are labels."""

from datetime import date
from pathlib import Path

import numpy as np
import scipy

from ferryman.core.embeddings import Embeddings, engine_of
from ferryman.core.groups import usable_codes
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.groups.finding import check_groups
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_if_any
from ferryman.drift.auditing import AuditOptions
from ferryman.drift.causes import EXAMPLES, NO_PIXELS
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.performance import FEWEST
from ferryman.drift.tagging import TagReference, in_words, measured_f1
from ferryman.models.predictors import classifier_name
from ferryman.models.tags.fitting import tag_groups, tags_of
from ferryman.models.tags.predictor import TagPredictor
from ferryman.models.tags.scores import tag_scores
from ferryman.report.audit_page import write_tag_audit
from ferryman.stats.sampling_design import looks_random
from ferryman.workflows.audit_result import TagAuditResult


def audit_tags(
    opened: list[ImagesOrEmbeddings],
    predictor: TagPredictor,
    options: AuditOptions,
    fail_under: float | None,
    out: Path | None,
) -> TagAuditResult:
    check_groups(options.groups, opened[0].samples, opened[0].name)
    source, *targets = scored = predictor.scored(*opened)
    images = [
        images_if_any(each, data.ids, NO_PIXELS) for each, data in zip(opened, scored, strict=True)
    ]
    source = source.with_groups(groups := tag_groups(source, tags_of(source), options.groups))
    (logits, fitted), names = predictor.held_out(source), source.logit_names
    reference = TagReference.of(source, logits, predictor.thresholds(len(names)), images[0])
    counts = dict(
        zip(names, (reference.shares * len(source)).round().astype(int).tolist(), strict=True)
    )
    summary = SourceAudit(
        source.name, len(source), counts, None, None if np.isnan(reference.f1) else reference.f1
    )
    summary.tags = tag_scores(
        scipy.special.expit(logits),
        reference.thresholds,
        tags_of(source).on(names),
        usable_codes(groups),
    )
    summary.groups, summary.cross_validated = (
        groups.grouping if groups else None,
        bool(fitted.any()),
    )
    summary.examples = source.take(sample_rows(len(source), EXAMPLES, options.seed)).ids
    if summary.accuracy is None:
        warn(
            f"{source.name} has too few images with checked tags, so no F1 score can be "
            "estimated without labels."
        )
    found = []
    for data, own, labels in zip(targets, images[1:], options.target_labels, strict=True):
        data = data.with_groups(groups and tag_groups(data, tags_of(data), options.groups, groups))
        found.append(target := _audited(reference, data, own, labels, predictor, options.seed))
        target.passed = target.reaches(fail_under)
        warn(*(f"{target.name}: {warning}" for warning in target.warnings))
    kind = "model" if predictor.name else "logits"
    result = TagAuditResult(
        classifier_name(kind, predictor),
        summary,
        found,
        kind,
        source.meta.get("encoder"),
        options.normalize,
        options.negatives,
        options.seed,
        fail_under,
        None if fail_under is None else all(each.passed for each in found),
        out,
        date=date.today().isoformat(),
        engine=", ".join(dict.fromkeys(engine_of(each.meta) for each in scored)),
        task="tags",
    )
    if out:
        write_tag_audit(out, result.to_dict(), summary, found, images)
    return result


def _audited(
    reference: TagReference,
    data: Embeddings,
    images: ImageSet | None,
    labels: object,
    predictor: TagPredictor,
    seed: int,
) -> TargetAudit:
    found, sample = (
        reference.assess(data, images, seed),
        fair_sample(data, labels, predictor.record),
    )
    tags, groups = tags_of(sample.data).on(reference.names), usable_codes(data.samples.groups)
    target = TargetAudit(
        data.name, len(data), int(tags.known.sum()), sample.warnings, drift=found.drift
    )
    target.estimate = target.label_free_estimate = found.estimate
    target.explanations, target.causes = (
        found.explanations,
        [each.cause for each in found.explanations],
    )
    target.tag_shares = dict(zip(reference.names, found.given.mean(axis=0).tolist(), strict=True))
    rows, rest = np.flatnonzero(tags.known[~sample.left_out]), ~sample.left_out
    if target.n_labelled >= FEWEST:
        covariates, counts = [found.expected[rest]], found.given[rest].sum(axis=1)
        if len(rows) == rest.sum() or looks_random(
            rows, sample.weights[rest][rows], covariates, counts
        ):
            target.estimate = measured_f1(found.given, tags.values, sample.weights, groups)
            target.accuracy = target.estimate.accuracy if tags.known.all() else None
            probabilities = scipy.special.expit(np.asarray(data.logits, float))
            target.tags = tag_scores(probabilities, reference.thresholds, tags, groups)
        else:
            target.warnings.append(
                "Its labelled images differ from the others more than a random sample would, so "
                "they are not used. Label a random sample, as `ferryman select --for audit` draws."
            )
    opening = "The images have changed." if target.causes else "The images look as usual."
    if (target.estimate.high or 1) < reference.f1 - reference.error:
        opening = "The F1 score has fallen."
    target.verdict = f"{opening} {in_words(target.estimate, reference.f1)}"
    return target
