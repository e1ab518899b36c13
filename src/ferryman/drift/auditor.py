"""Apply a reference to one target, with whatever labels the target has."""

import copy

import numpy as np

from ferryman.core.labels import natural_order
from ferryman.drift import bootstrap, highlights
from ferryman.drift.answers import Answers
from ferryman.drift.drift_test import drift_test
from ferryman.drift.explaining import Pictured, explain
from ferryman.drift.findings import ClassAudit, TargetAudit
from ferryman.drift.label_free import FEWEST_TO_ESTIMATE, LabelFreePrediction
from ferryman.drift.labelled_sample import Sample, estimate_with_labels
from ferryman.drift.latent import matched_clusters
from ferryman.drift.measured import compare_means, measure
from ferryman.drift.novel_findings import fill_in_novelty
from ferryman.drift.reference import Reference
from ferryman.stats.duplicates import all_alike, effective_size
from ferryman.theory.distances import marginal_distance
from ferryman.theory.figures import finite
from ferryman.theory.side import Side

_FEWEST_DIMENSIONS = 8
_LABELLED_ENOUGH_TO_MEASURE = 0.5
_FROM_GUESSED_CLASSES = (
    *("mean_shift", "mean_shift_floor", "max_class_shift", "max_mean_inner_product", "epsilon_2"),
    *("class_shift", "class_shift_floor", "hull_residual"),
)


def audit_target(
    reference: Reference, sample: Sample, pictured: Pictured | None = None
) -> TargetAudit:
    audit = _Audit(reference, sample)
    found, guess = audit.finished(), audit.guess
    explain(found, reference, audit.target, guess, pictured)
    guessed = (guess.probability_correct, guess.classes) if guess else (None, None)
    found.mistakes = [] if reference.latent else highlights.mistakes(audit.target, *guessed)
    return found


def without_classes(
    name: str, ids: list[str], source: Side, target: Side, seed: int
) -> TargetAudit:
    """An audit with only the figures that need no classes."""
    found = TargetAudit(name, len(target), int((target.labels >= 0).sum()), ids=ids)
    found.drift = drift_test(source.points, target.points, seed)
    if found.drift.p_value is None:
        found.warnings.append("A drift test needs two images a side, so drift is null.")
    apart = marginal_distance(source, target, seed)
    found.marginal_w1, found.marginal_w1_floor = finite(apart.value), finite(apart.floor)
    found.radius = max(source.radius, target.radius)
    found.estimated += ["marginal_w1"] * (apart.floor is not None)
    return found


class _Audit:
    def __init__(self, reference: Reference, sample: Sample) -> None:
        self.reference, self.seed = reference, reference.seed
        self.target = target = reference.place(sample.data)
        self.weights = np.ones(len(target.side)) if sample.weights is None else sample.weights
        self.left_out = sample.left_out
        self.source, self.latent = target.source, reference.latent
        self.found = without_classes(target.name, target.ids, self.source, target.side, self.seed)
        self.found.warnings += sample.warnings
        self.found.classes = [self._class_row(label) for label in range(len(target.names))]
        self.losses = copy.deepcopy(reference.losses)  # Each result owns its figures.
        self.guess = self._label_free()

    def finished(self) -> TargetAudit:
        found, side = self.found, self.target.side
        self._copy_source_figures()
        self._accuracy()
        if self.guess and found.estimate.method == "label-free":
            found.unrelated = self.guess.reading.unrelated
            found.warnings += self.guess.reading.warnings
        labelled = np.flatnonzero(side.labels >= 0)
        if not self.latent and len(labelled) >= _LABELLED_ENOUGH_TO_MEASURE * len(side):
            known = side
            if len(labelled) < len(side):
                known = Side(side.points[labelled], side.labels[labelled], side.n_classes)
                found.warnings.append(f"Measured figures cover its {len(known):,} labelled images.")
            measure(found, self.source, known, self.losses, self.seed)
        elif (guessed := self._guessed_side()) is not None:
            side = guessed
            self._estimate_geometry(side)
        else:
            found.warnings.append("It has too few labels for the class figures, which are null.")
        self._highlight(side)
        fill_in_novelty(found, self.target, self.guess, self.weights, self.latent, self.seed)
        rows = {r.name: r for r in found.classes if r.n_source or (r.n_target and not self.latent)}
        found.classes = [rows[name] for name in (rows if self.latent else natural_order(rows))]
        return found

    def _copy_source_figures(self) -> None:
        found, geometry = self.found, self.reference.geometry
        found.tau, found.tau_k, found.tau_0 = geometry.tau, geometry.tau_k, geometry.tau_0
        found.intra_class_deviation = finite(geometry.intra_class_deviation)
        found.source_max_mean_inner_product = finite(geometry.max_mean_inner_product)
        found.source_accuracy = geometry.accuracy
        found.hinge, found.logistic = self.losses["hinge"], self.losses["logistic"]

    def _class_row(self, label: int) -> ClassAudit:
        n_source, n_target = int(self.source.counts[label]), int(self.target.side.counts[label])
        row = ClassAudit(
            self.target.names[label], "shared" if n_source else "novel", n_source, n_target
        )
        if n_source:
            row.source_accuracy = self.reference.accuracy(self.source.rows[label])
        return row

    def _label_free(self) -> LabelFreePrediction | None:
        found, side, estimator = self.found, self.target.side, self.reference.estimator
        if min(len(side), len(self.source)) < FEWEST_TO_ESTIMATE:
            reason = f"A side has fewer than {FEWEST_TO_ESTIMATE} images"
        elif estimator is None or (model := self.reference.model) is None:
            reason = "No source class has two images"
        elif all_alike(side.points, model.duplicate_radius):
            reason = "Its images are identical, or nearly"
            if model.detector.is_novel(side.points).mean() > 0.5:
                found.warnings.append(f"{reason}, and like no source class. Check their origin.")
                found.novel_share, found.causes = 1.0, ["novel"]
                return None
        else:
            answers = None if self.latent else self.target.answers
            guess = estimator.predict(
                side.points, answers or Answers.from_nearest_mean(self.source, side.points)
            )
            found.novelty, found.causes = guess.novelty, list(guess.reading.causes)
            found.shifted = "other" in found.causes
            if side.points.shape[1] < _FEWEST_DIMENSIONS:
                found.warnings.append(
                    "The label-free estimate compares directions, and is unreliable with so few "
                    "dimensions. Label a random sample."
                )
            return guess
        found.warnings.append(f"{reason}, so the label-free estimate and novel_share are null.")
        return None

    def _accuracy(self) -> None:
        found, target, guess = self.found, self.target, None if self.latent else self.guess
        if self.latent:
            found.warnings.append(
                "The source has no labels, so its classes are clusters, and accuracy is null "
                "unless there are both a classifier and target labels."
            )
        if target.answers is None:
            return
        labels, predicted = target.side.labels, target.answers.predicted
        if guess is not None:
            self._estimate_accuracy(guess)
        if not (known := labels >= 0).any():
            return
        correct, weights = predicted == labels, self.weights
        found.accuracy = float(np.average(correct[known], weights=weights[known]))
        found.intervals["accuracy"] = bootstrap.share_interval(
            found.accuracy, effective_size(weights[known])
        )
        found.estimate, noticed = estimate_with_labels(
            labels, weights, target.answers, guess, self.left_out
        )
        found.warnings += noticed
        for label in target.side.classes:
            rows = target.side.rows[label]
            found.classes[label].accuracy = float(np.average(correct[rows], weights=weights[rows]))
        if known.mean() >= _LABELLED_ENOUGH_TO_MEASURE:
            counts = np.zeros((len(target.names),) * 2, np.float32)
            np.add.at(counts, (labels[known], predicted[known]), 1)
            found.confusions = highlights.confusions(counts, target.names)

    def _estimate_accuracy(self, guess: LabelFreePrediction) -> None:
        found, table = self.found, guess.confusion
        found.estimate = found.label_free_estimate = guess.reading.estimate
        found.signals, found.baselines = guess.signals, guess.baselines
        found.unseen_source_accuracy = guess.source_accuracy
        found.confusions = highlights.confusions(table, self.target.names)
        for label in self.source.classes:
            row, mass = found.classes[label], table[label].sum()
            row.estimated_share = finite(mass / found.n)
            row.estimated_accuracy = finite(table[label, label] / mass) if mass else None
        found.warnings += guess.warnings

    def _guessed_side(self) -> Side | None:
        side = self.target.side
        if self.latent:
            return matched_clusters(self.source, side.points, self.seed)
        if self.guess is None:
            return None
        labels = np.where(side.labels >= 0, side.labels, self.guess.classes)
        return Side(side.points, labels, side.n_classes)

    def _estimate_geometry(self, guessed: Side) -> None:
        found = self.found
        compare_means(found, self.source, guessed)
        for row, share in zip(found.classes, guessed.shares, strict=True) if self.latent else ():
            row.estimated_share = finite(share)
        found.estimated += [
            *_FROM_GUESSED_CLASSES,
            *["estimated_share"] * self.latent,
            "confusions",
        ]

    def _highlight(self, side: Side) -> None:
        found, source, target = self.found, self.source, self.target
        if len(side.classes):
            found.sketch = highlights.sketch(source, side, target.names, self.seed)
        for label in np.intersect1d(source.classes, side.classes):
            found.classes[label].most_shifted = highlights.furthest(
                side, label, source.means[label], target.ids
            )
