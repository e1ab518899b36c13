"""Apply a reference to one target, with whatever labels the target has."""

import copy

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import natural_order
from ferryman.shift import bootstrap, highlights
from ferryman.shift.distances import marginal_distance
from ferryman.shift.drift import drift_test
from ferryman.shift.findings import ClassAudit, Estimate, TargetAudit, finite
from ferryman.shift.label_free import LabelFreePrediction
from ferryman.shift.latent import matched_clusters
from ferryman.shift.measured import compare_means, measure
from ferryman.shift.reference import Reference, Target
from ferryman.shift.side import Side
from ferryman.stats.intervals import prediction_powered

_FEWEST_TO_ESTIMATE = 10
_FEWEST_DIMENSIONS = 8
_LABELLED_ENOUGH_TO_MEASURE = 0.5
_FROM_GUESSED_CLASSES = (
    *("mean_shift", "mean_shift_floor", "max_class_shift", "max_mean_inner_product", "epsilon_2"),
    *("class_shift", "class_shift_floor", "hull_residual"),
)


def audit_target(reference: Reference, data: Embeddings) -> TargetAudit:
    return _Audit(reference, reference.place(data)).finished()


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
    def __init__(self, reference: Reference, target: Target) -> None:
        self.reference, self.target, self.seed = reference, target, reference.seed
        self.source, self.latent = target.source, reference.latent
        self.found = without_classes(target.name, target.ids, self.source, target.side, self.seed)
        self.found.classes = [self._class_row(label) for label in range(len(target.names))]
        self.losses = copy.deepcopy(reference.losses)  # Each result owns its figures.
        self.guess = self._label_free()

    def finished(self) -> TargetAudit:
        found, side = self.found, self.target.side
        self._copy_source_figures()
        self._accuracy()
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
        status, scores = "shared" if n_source else "novel", self.reference.scores
        row = ClassAudit(self.target.names[label], status, n_source, n_target)
        if n_source and scores is not None and not self.latent:
            row.source_accuracy = float((scores[self.source.rows[label]].argmax(1) == label).mean())
        return row

    def _label_free(self) -> LabelFreePrediction | None:
        found, side = self.found, self.target.side
        if min(len(side), len(self.source)) < _FEWEST_TO_ESTIMATE:
            reason = f"A side has fewer than {_FEWEST_TO_ESTIMATE} images"
        elif self.source.counts.max() < 2:
            reason = "No source class has two images"
        elif (side.points == side.points[0]).all():
            reason = "Its images are all identical"
        else:
            scores = self.target.scores
            if scores is None or self.latent:
                scores = side.dot(self.source.means)
            guess = self.reference.estimator.predict(side.points, scores)
            found.novelty = guess.novelty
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
        if target.scores is None:
            return
        labels, predicted = target.side.labels, target.scores.argmax(axis=1)
        known, k = labels >= 0, target.side.n_classes
        if guess is not None:
            self._estimate_accuracy(guess, predicted)
        if not known.any():
            return
        correct = (predicted == labels).astype(float)
        found.accuracy = float(correct[known].mean())
        found.intervals["accuracy"] = bootstrap.share_interval(
            found.accuracy, known.sum(), self.seed
        )
        expected = np.zeros(len(labels)) if guess is None else guess.probability_correct
        method = "labels" if known.all() or guess is None else "prediction-powered"
        found.estimate = Estimate(
            *prediction_powered(correct[known], expected[known], expected[~known]), method
        )
        for label in target.side.classes:
            found.classes[label].accuracy = float(correct[target.side.rows[label]].mean())
        if known.mean() >= _LABELLED_ENOUGH_TO_MEASURE:
            counts = np.bincount(labels[known] * k + predicted[known], minlength=k * k)
            found.confusions = highlights.confusions(counts.reshape(k, k), target.names)

    def _estimate_accuracy(self, guess: LabelFreePrediction, predicted: np.ndarray) -> None:
        found, names = self.found, self.target.names
        found.estimate = found.label_free_estimate = guess.estimate
        found.signals, found.baselines = guess.signals, guess.baselines
        table = np.zeros((len(names), len(names)))
        np.add.at(table.T, predicted, guess.probabilities)
        found.confusions = highlights.confusions(table, names)
        for label in self.source.classes:
            row, mass = found.classes[label], table[label].sum()
            row.estimated_share = finite(mass / found.n)
            row.estimated_accuracy = finite(table[label, label] / mass) if mass else None
        if guess.signals_disagree and not found.n_labelled:
            found.warnings.append("The label-free signals disagree, so the interval is wider.")

    def _guessed_side(self) -> Side | None:
        side = self.target.side
        if self.latent:
            return matched_clusters(self.source, side.points, self.seed)
        if self.guess is None:
            return None
        probabilities = self.guess.probabilities
        guesses = np.where(probabilities.any(axis=1), probabilities.argmax(axis=1), -1)
        return Side(side.points, np.where(side.labels >= 0, side.labels, guesses), side.n_classes)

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
        found.warnings.append(
            "Its class means and shifts are estimates. Bounds and the other figures that need its "
            "labels are null."
        )

    def _highlight(self, side: Side) -> None:
        found, source, target, guess = self.found, self.source, self.target, self.guess
        if len(side.classes):
            found.sketch = highlights.sketch(source, side, target.names, self.seed)
        for label in np.intersect1d(source.classes, side.classes):
            found.classes[label].most_shifted = highlights.furthest(
                side, label, source.means[label], target.ids
            )
        labels = target.side.labels
        rows = np.flatnonzero((labels >= 0) & (source.counts[labels] == 0) & (not self.latent))
        if found.n_labelled == found.n and not self.latent:
            found.novel_share = len(rows) / found.n
        elif guess is not None:
            found.estimated.append("novel_share")
            most = np.argsort(-guess.novelty, kind="stable")[: round(guess.novel_share * found.n)]
            rows = np.union1d(rows, most)
            found.novel_share = len(rows) / found.n
        if guess is not None:
            rows = rows[np.argsort(-guess.novelty[rows], kind="stable")]
        found.novel_groups = highlights.novel_groups(
            source, side.points, rows, target.ids, self.seed
        )
