"""Audit one target: a reference's assessment of it, and whatever its labels add."""

from dataclasses import replace

import numpy as np

from ferryman.classifiers.adaptation.unsupervised import Change
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import counted
from ferryman.core.groups import usable_codes
from ferryman.core.labels import natural_order
from ferryman.core.results import finite
from ferryman.data.images import ImageSet
from ferryman.drift import causes, highlights
from ferryman.drift.assessment import Assessment
from ferryman.drift.baselines import signals_and_baselines
from ferryman.drift.class_accuracy import estimate_classes, is_damaged
from ferryman.drift.drift_test import drift_test
from ferryman.drift.findings import ClassAudit, NovelShare, TargetAudit
from ferryman.drift.judge import Judge
from ferryman.drift.labelled_sample import Sample, estimate_with_labels
from ferryman.drift.latent import matched_clusters
from ferryman.drift.performance import FEWEST, ClassScores
from ferryman.drift.reference import Reference
from ferryman.drift.theory_figures import SourceFigures, compare_means, measure
from ferryman.stats.duplicates import effective_size
from ferryman.stats.intervals import Proportion, wilson
from ferryman.theory.geometry import marginal_distance
from ferryman.theory.points import LabelledPoints

_FEWEST_DIMENSIONS = 8
_LABELLED_ENOUGH_TO_MEASURE = 0.5
_FROM_ESTIMATED_CLASSES = (
    *("mean_shift", "mean_shift_floor", "max_class_shift", "max_mean_inner_product", "epsilon_2"),
    *("class_shift", "class_shift_floor", "hull_residual"),
)


def audit_target(
    reference: Reference,
    sample: Sample,
    images: ImageSet | None = None,
    figures: SourceFigures | None = None,
    judge: Judge | None = None,
) -> TargetAudit:
    """`figures` are those of the reference's source, which by default use two negatives."""
    audit = _TargetAuditor(reference, sample, reference.assess(sample.data, images, judge))
    (figures or SourceFigures(reference.source.side, 2, reference.seed)).copy_to(audit.found)
    return audit.finished()


def without_classes(
    data: Embeddings,
    source: LabelledPoints,
    target: LabelledPoints,
    seed: int,
    groups: np.ndarray | None = None,
) -> TargetAudit:
    """An audit with only the figures that need no classes. `groups` are the source's."""
    found = TargetAudit(data.name, len(target), int((target.labels >= 0).sum()), ids=data.ids)
    own, both = data.samples.groups, None
    found.groups = own.grouping if own else None
    if groups is not None:  # A target whose groups are not known may well be a single one.
        both = groups, own.codes if own else np.zeros(len(data), int)
    found.drift = drift_test(source.points, target.points, seed, both)
    if found.drift.p_value is None:
        found.warnings.append("The drift test needs two images on each side, so drift is null.")
    apart = marginal_distance(source, target, seed)
    found.marginal_w1, found.marginal_w1_floor = finite(apart.value), finite(apart.noise_level)
    found.radius = max(source.radius, target.radius)
    found.estimated += ["marginal_w1"] * (apart.noise_level is not None)
    return found


class _TargetAuditor:
    """Fills in `found`. `assessment` is None if there is no label-free estimate."""

    def __init__(self, reference: Reference, sample: Sample, assessment: Assessment | None) -> None:
        self.reference, self.sample, self.latent = reference, sample, reference.latent
        self.target = target = assessment.target if assessment else reference.place(sample.data)
        self.source = reference.source.side
        if len(target.names) > self.source.n_classes:
            self.source = replace(self.source, n_classes=len(target.names))
        self.found = found = without_classes(
            sample.data,
            self.source,
            target.side,
            reference.seed,
            usable_codes(reference.source.samples.groups),
        )
        found.warnings += sample.warnings
        found.classes = [self._class_row(label) for label in range(len(target.names))]
        obstacle = "No class of the source has two images"
        if len(self.source) < FEWEST:
            obstacle = f"The source has fewer than {FEWEST} images"
        if assessment:
            obstacle = assessment.obstacle or ""
            found.explanations = list(assessment.explanations)
            found.broken_share, found.novel_share = (
                assessment.broken.fraction,
                assessment.novel.value,
            )
        if obstacle and found.novel_share:
            found.warnings.append("Its images resemble no class of the source. Check their origin.")
        if obstacle:
            found.warnings.append(
                f"{obstacle}, so its accuracy cannot be estimated without labels."
            )
        self.assessment = None if obstacle else assessment

    def finished(self) -> TargetAudit:
        found, assessment = self.found, self.assessment
        if assessment:
            found.novelty = assessment.out_of_distribution
            found.shifted = assessment.adapted.change is not Change.NONE
        self._accuracy()
        self._highlight(self._geometry())
        self._novelty()
        found.causes = [each.cause for each in found.explanations]
        if not self.latent:
            expected = assessment.per_image if assessment else None
            found.mistakes = highlights.mistakes(self.target, expected)
        rows = {r.name: r for r in found.classes if r.n_source or (r.n_target and not self.latent)}
        found.classes = [rows[name] for name in (rows if self.latent else natural_order(rows))]
        return found

    def _class_row(self, label: int) -> ClassAudit:
        n_source, n_target = int(self.source.counts[label]), int(self.target.side.counts[label])
        row = ClassAudit(
            self.target.names[label], "shared" if n_source else "novel", n_source, n_target
        )
        if n_source and (predictions := self.reference.source.predictions):
            row.source_accuracy = predictions.accuracy(self.source.labels, self.source.rows[label])
        return row

    def _accuracy(self) -> None:
        found, scores = self.found, self.target.scores
        assessment = None if self.latent else self.assessment
        if self.latent:
            found.warnings.append(
                "The source has no labels, so its classes are clusters. The accuracy is null "
                "unless there are both a classifier and target labels."
            )
        if scores is None:
            return
        if assessment:
            self._estimate_accuracy(assessment, scores)
        if found.n_labelled:
            self._measure_accuracy(assessment, scores)
        if assessment and found.estimate.method == "label-free":
            found.unrelated = assessment.unrelated == "seems"
            found.warnings += _doubts(assessment)

    def _estimate_accuracy(self, assessment: Assessment, scores: ClassScores) -> None:
        found, table, reference = self.found, assessment.per_image.confusion, self.reference
        found.estimate = found.label_free_estimate = assessment.estimate
        found.judge = assessment.judge
        found.signals, found.baselines = signals_and_baselines(
            reference.source, assessment, scores, reference.seed
        )
        found.confusions = highlights.confusions(table, self.target.names)
        known, counts = self.source.classes, np.sum(table, axis=1, dtype=float)
        rows, total = [found.classes[label] for label in known], found.estimate.accuracy or 0.0
        estimate_classes(
            rows, table.diagonal()[known], counts[known], found.n, total, found.shifted
        )
        if self.target.side.points.shape[1] < _FEWEST_DIMENSIONS:
            found.warnings.append(
                "The label-free estimate compares directions, and is unreliable with so few "
                "dimensions. Label a random sample."
            )
        found.warnings += assessment.calibration.warnings
        if assessment.calibration.memorised:
            found.unseen_source_accuracy = assessment.calibration.accuracy
            if not found.shifted:  # Then this target is as good as unseen source images.
                share = 1 - (assessment.novel.value or 0)
                found.unseen_source_accuracy = (found.estimate.accuracy or 0) / share

    def _measure_accuracy(self, assessment: Assessment | None, scores: ClassScores) -> None:
        found, side, weights = self.found, self.target.side, self.sample.weights
        known, correct = side.labels >= 0, scores.predicted == side.labels
        found.accuracy = float(np.average(correct[known], weights=weights[known]))
        found.set_interval("accuracy", *wilson(found.accuracy, effective_size(weights[known])))
        found.estimate, noticed = estimate_with_labels(
            side.labels, weights, scores, assessment, self.sample.left_out
        )
        found.warnings += noticed
        if known.all() and (groups := usable_codes(self.target.samples.groups)) is not None:
            ends = Proportion.of(correct, groups=groups).interval()
            found.set_interval("accuracy", *ends)
            found.estimate = replace(found.estimate, low=ends[0], high=ends[1])
        for label in side.classes:
            rows = side.rows[label]
            found.classes[label].accuracy = float(np.average(correct[rows], weights=weights[rows]))
        if known.mean() >= _LABELLED_ENOUGH_TO_MEASURE:
            counts = np.zeros((side.n_classes,) * 2, np.float32)
            np.add.at(counts, (side.labels[known], scores.predicted[known]), 1)
            found.confusions = highlights.confusions(counts, self.target.names)
            for row in found.classes:
                row.damaged = is_damaged(row, row.accuracy, row.n_target, len(side.classes))

    def _geometry(self) -> LabelledPoints:
        """Fill in the class figures, and return the target with the classes that they used."""
        found, side, seed = self.found, self.target.side, self.reference.seed
        labelled = np.flatnonzero(side.labels >= 0)
        if not self.latent and len(labelled) >= _LABELLED_ENOUGH_TO_MEASURE * len(side):
            known = side
            if len(labelled) < len(side):
                known = LabelledPoints(side.points[labelled], side.labels[labelled], side.n_classes)
                found.warnings.append(
                    f"The measured figures cover only its {counted(len(known), 'labelled image')}."
                )
            measure(found, self.source, known, seed)
            return side
        if self.latent:
            side = matched_clusters(self.source, side.points, seed)
            for row, proportion in zip(found.classes, side.priors, strict=True):
                row.estimated_share = finite(proportion)
        elif self.assessment:
            labels = np.where(side.labels >= 0, side.labels, self.assessment.per_image.classes)
            side = LabelledPoints(side.points, labels, side.n_classes)
        else:
            found.warnings.append("It has too few labels for the class figures, so they are null.")
            return side
        compare_means(found, self.source, side)
        found.estimated += _FROM_ESTIMATED_CLASSES
        found.estimated += ["estimated_share"] * self.latent + ["confusions"]
        return side

    def _highlight(self, side: LabelledPoints) -> None:
        found, source, target = self.found, self.source, self.target
        if len(side.classes):
            found.sketch = highlights.sketch(source, side, target.names, self.reference.seed)
        for label in np.intersect1d(source.classes, side.classes):
            found.classes[label].most_shifted = highlights.furthest(
                side, label, source.means[label], target.ids
            )

    def _novelty(self) -> None:
        """Fill in the novel share, its cause and its groups. Labels overrule the assessment."""
        found, target, assessment = self.found, self.target, self.assessment
        known = (target.side.labels >= 0) & (not self.latent)
        novel = known & (self.source.counts[target.side.labels] == 0)
        grouped = novel
        if known.all():
            found.novel_share = float(novel.mean())
        elif assessment:
            fraction = assessment.novel
            if found.estimate.method != "label-free" and known.any():
                fraction = _with_labels(fraction, novel[known], self.sample.weights[known])
            found.estimated.append("novel_share")
            found.novel_share = fraction.value
            found.set_interval("novel_share", fraction.low, fraction.high)
            grouped = novel | (assessment.per_image.classes < 0)
        order = np.arange(found.n)
        if assessment:
            order = np.argsort(-assessment.out_of_distribution, kind="stable")
        if known.all() or novel.any():
            found.explanations = [each for each in found.explanations if each.cause != "novel"]
        if novel.any():
            place = sum(each.cause not in ("class-mix", "other") for each in found.explanations)
            cause = causes.novel(found.novel_share, target.ids, order[novel[order]])
            found.explanations.insert(place, cause)
        found.novel_groups = highlights.novel_groups(
            self.source, target.side.points, order[grouped[order]], target.ids, self.reference.seed
        )


def _with_labels(label_free: NovelShare, novel: np.ndarray, weights: np.ndarray) -> NovelShare:
    """The novel share of a random sample, unless the label-free one agrees and is more precise."""
    value = float(np.average(novel, weights=weights))
    low, high = wilson(value, effective_size(weights))
    agrees = label_free.value and low <= label_free.value <= high
    if agrees and label_free.high - label_free.low < high - low:
        return label_free
    return NovelShare(value, low, high)


def _doubts(assessment: Assessment) -> list[str]:
    """The warnings that matter only as long as no labels correct the estimate."""
    adapted = assessment.adapted
    if not adapted.shifted or assessment.novel.value is not None or assessment.is_another_group:
        return []
    flagged = adapted.source.detector.is_novel(assessment.target.side.points[adapted.sample]).mean()
    beyond = f"{flagged:.0%} of its images lie outside every source class."
    if assessment.unrelated:
        return [
            f"It {assessment.unrelated} unrelated to the source's classes, or changed beyond "
            f"recognition, which the estimate does not allow for. {beyond}"
        ]
    return [
        "It has shifted, and new classes cannot be told apart from the shift. If it has many "
        f"images of new classes, the estimate is too high. {beyond}"
    ]
