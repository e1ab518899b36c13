"""Audit targets against one source, with whatever labels each has."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.core.results import plain
from ferryman.shift import bootstrap, geometry, highlights
from ferryman.shift.distances import marginal_distance
from ferryman.shift.drift import drift_test
from ferryman.shift.findings import ClassAudit, Estimate, TargetAudit, record
from ferryman.shift.label_free import Reader, Reading
from ferryman.shift.latent import matched_clusters
from ferryman.shift.loss_bounds import PAIR_FIGURES, source_losses
from ferryman.shift.measured import measure
from ferryman.shift.side import Side
from ferryman.stats.intervals import prediction_powered

_FEWEST_TO_ESTIMATE = 10
_FEWEST_DIMENSIONS = 8
_LABELLED_ENOUGH_TO_MEASURE = 0.5


@dataclass(frozen=True)
class Target:
    """`side.labels` may be -1. `scores` are the audited classifier's, if there is one."""

    name: str
    ids: list[str]
    side: Side
    scores: np.ndarray | None


def begin(name: str, ids: list[str], source: Side, target: Side, seed: int) -> TargetAudit:
    """An audit with the figures that need no classes."""
    found = TargetAudit(name, len(target), int((target.labels >= 0).sum()), ids=ids)
    found.drift = drift_test(source.points, target.points, seed)
    if found.drift.p_value is None:
        found.warnings.append("A drift test needs two images a side, so drift is null.")
    apart = marginal_distance(source, target, seed)
    record(found, {"marginal_w1": apart.value, "marginal_w1_floor": apart.floor})
    found.radius = max(source.radius, target.radius)
    found.estimated += ["marginal_w1"] * (apart.floor is not None)
    return found


@dataclass
class Auditor:
    """With `latent`, the source's classes are clusters, and `names` beyond them a classifier's."""

    source: Side
    names: list[str]
    scores: np.ndarray | None
    latent: bool
    negatives: int
    seed: int

    def audit(self, target: Target) -> TargetAudit:
        source, side = self.source, target.side
        found = begin(target.name, target.ids, source, side, self.seed)
        found.classes = [self._class_row(label, side) for label in range(source.n_classes)]
        record(found, self._geometry | plain(self._losses))
        reading = self._read(found, target)
        self._accuracy(found, target, reading)
        labelled = np.flatnonzero(side.labels >= 0)
        if not self.latent and len(labelled) >= _LABELLED_ENOUGH_TO_MEASURE * len(side):
            whole = len(labelled) == len(side)
            known = (
                side
                if whole
                else Side(side.points[labelled], side.labels[labelled], side.n_classes)
            )
            measure(found, source, known, self._losses, self.seed)
            if not whole:
                found.warnings.append(
                    f"Measured figures cover its {len(labelled):,} labelled images."
                )
        elif (guessed := self._guessed_side(target, reading)) is not None:
            side = guessed
            self._estimate_geometry(found, side)
        else:
            found.warnings.append("It has too few labels for the class figures, which are null.")
        self._highlight(found, target, side, reading)
        found.classes = [
            row for row in found.classes if row.n_source or (row.n_target and not self.latent)
        ]
        return found

    @cached_property
    def _geometry(self) -> dict[str, float]:
        return geometry.source_geometry(self.source, self.negatives)

    @cached_property
    def _losses(self) -> dict[str, dict]:
        known = source_losses(self.source, self._geometry, self.negatives, self.seed)
        return {name: figures | dict.fromkeys(PAIR_FIGURES) for name, figures in known.items()}

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.source, None if self.latent else self.scores, self.seed)

    def _class_row(self, label: int, target: Side) -> ClassAudit:
        n_source, n_target = int(self.source.counts[label]), int(target.counts[label])
        row = ClassAudit(self.names[label], "shared" if n_source else "novel", n_source, n_target)
        if n_source and self.scores is not None and not self.latent:
            row.source_accuracy = float(
                (self.scores[self.source.rows[label]].argmax(1) == label).mean()
            )
        return row

    def _read(self, found: TargetAudit, target: Target) -> Reading | None:
        points = target.side.points
        if min(len(points), len(self.source)) < _FEWEST_TO_ESTIMATE:
            reason = f"A side has fewer than {_FEWEST_TO_ESTIMATE} images"
        elif self.source.counts.max() < 2:
            reason = "No source class has two images"
        elif (points == points[0]).all():
            reason = "Its images are all identical"
        else:
            scores = target.scores
            if scores is None or self.latent:
                scores = target.side.dot(self.source.means)
            reading = self._reader.read(points, scores)
            found.novelty = reading.novelty
            if points.shape[1] < _FEWEST_DIMENSIONS:
                found.warnings.append(
                    "The label-free estimate compares directions, and is unreliable with so few "
                    "dimensions. Label a random sample."
                )
            return reading
        found.warnings.append(f"{reason}, so the label-free estimate and novel_share are null.")
        return None

    def _accuracy(self, found: TargetAudit, target: Target, reading: Reading | None) -> None:
        if self.latent:
            found.warnings.append(
                "The source has no labels, so its classes are clusters, and accuracy is null "
                "unless there are both a classifier and target labels."
            )
            reading = None
        if target.scores is None:
            return
        labels, predicted = target.side.labels, target.scores.argmax(axis=1)
        known, k = labels >= 0, target.side.n_classes
        if reading is not None:
            found.estimate = found.label_free_estimate = reading.estimate
            found.signals, found.baselines = reading.signals, reading.baselines
            table = np.zeros((k, k))
            np.add.at(table.T, predicted, reading.chances)
            found.confusions = highlights.confusions(table, self.names)
            for label in self.source.classes:
                mass = table[label].sum()
                share = {"estimated_share": mass / len(labels)}
                record(
                    found.classes[label],
                    share | {"estimated_accuracy": table[label, label] / (mass or np.nan)},
                )
            if reading.signals_disagree and not known.any():
                found.warnings.append("The label-free signals disagree, so the interval is wider.")
        if not known.any():
            return
        correct = (predicted == labels).astype(float)
        found.accuracy = float(correct[known].mean())
        found.intervals["accuracy"] = bootstrap.share_interval(
            found.accuracy, known.sum(), self.seed
        )
        expected = np.zeros(len(labels)) if reading is None else reading.chance_correct
        method = "labels" if known.all() or reading is None else "prediction-powered"
        found.estimate = Estimate(
            *prediction_powered(correct[known], expected[known], expected[~known]), method
        )
        for label in target.side.classes:
            found.classes[label].accuracy = float(correct[target.side.rows[label]].mean())
        if known.mean() >= _LABELLED_ENOUGH_TO_MEASURE:
            counts = np.bincount(labels[known] * k + predicted[known], minlength=k * k)
            found.confusions = highlights.confusions(counts.reshape(k, k), self.names)

    def _guessed_side(self, target: Target, reading: Reading | None) -> Side | None:
        side = target.side
        if self.latent:
            return matched_clusters(self.source, side.points, self.seed)
        if reading is None:
            return None
        guesses = np.where(reading.chances.any(axis=1), reading.chances.argmax(axis=1), -1)
        return Side(side.points, np.where(side.labels >= 0, side.labels, guesses), side.n_classes)

    def _estimate_geometry(self, found: TargetAudit, guessed: Side) -> None:
        floors = geometry.shift_floors(self.source, guessed)
        figures = geometry.pair_geometry(self.source, guessed, floors)
        record(found, figures)
        columns = {
            "class_shift": geometry.class_shifts(self.source, guessed),
            "class_shift_floor": floors,
            "hull_residual": geometry.class_hull_residuals(self.source, guessed),
        }
        if self.latent:
            columns["estimated_share"] = guessed.shares
        for label, row in enumerate(found.classes):
            record(row, {name: values[label] for name, values in columns.items()})
        found.estimated += [*(name for name in figures if name != "radius"), *columns, "confusions"]
        found.warnings.append(
            "Its class means and shifts are estimates. Bounds and the other figures that need its "
            "labels are null."
        )

    def _highlight(
        self, found: TargetAudit, target: Target, side: Side, reading: Reading | None
    ) -> None:
        source = self.source
        if len(side.classes):
            found.sketch = highlights.sketch(source, side, self.seed)
        for label in np.intersect1d(source.classes, side.classes):
            found.classes[label].most_shifted = highlights.furthest(
                side, label, source.means[label], target.ids
            )
        labels = target.side.labels
        rows = np.flatnonzero((labels >= 0) & (source.counts[labels] == 0) & (not self.latent))
        if found.n_labelled == found.n and not self.latent:
            found.novel_share = len(rows) / found.n
        elif reading is not None:
            found.estimated.append("novel_share")
            most = np.argsort(-reading.novelty, kind="stable")[
                : round(reading.novel_share * found.n)
            ]
            rows = np.union1d(rows, most)
            found.novel_share = len(rows) / found.n
        if reading is not None:
            rows = rows[np.argsort(-reading.novelty[rows], kind="stable")]
        found.novel_groups = highlights.novel_groups(
            source, side.points, rows, target.ids, self.seed
        )
