"""Fill in the papers' quantities for an audited target: geometry, losses and bounds."""

import copy

import numpy as np

from ferryman.core.errors import listed
from ferryman.core.results import finite
from ferryman.drift.findings import TargetAudit
from ferryman.stats.intervals import bootstrap_interval, wilson
from ferryman.stats.vectors import norms
from ferryman.theory import bounds, geometry
from ferryman.theory.bounds import pair_losses, source_losses
from ferryman.theory.losses import LOSSES
from ferryman.theory.points import LabelledPoints, shared_classes

_RESAMPLES = 200


class SourceFigures:
    """The quantities of the source alone, which every target of an audit shares."""

    def __init__(self, source: LabelledPoints, negatives: int, seed: int) -> None:
        self._geometry = geometry.source_geometry(source, negatives)
        self._losses = source_losses(source, self._geometry, negatives, seed)

    def copy_to(self, found: TargetAudit) -> None:
        own, losses = self._geometry, copy.deepcopy(self._losses)
        found.tau, found.tau_k, found.tau_0 = own.tau, own.tau_k, own.tau_0
        found.intra_class_deviation = finite(own.intra_class_deviation)
        found.source_max_mean_inner_product = finite(own.max_mean_inner_product)
        found.source_accuracy = own.accuracy
        found.hinge, found.logistic = losses["hinge"], losses["logistic"]


def compare_means(found: TargetAudit, source: LabelledPoints, target: LabelledPoints) -> None:
    """Fill in how far the classes moved. The target's classes may be estimated ones."""
    shifts, floors = (
        geometry.class_shifts(source, target),
        geometry.shift_noise_levels(source, target),
    )
    if len(shared := shared_classes(source, target)):
        found.mean_shift = finite(shifts[shared].mean())
        found.max_class_shift = finite(shifts[shared].max())
    if np.isfinite(floors).any():
        found.mean_shift_floor = finite(np.nanmean(floors))
    found.radius = max(source.radius, target.radius)
    found.max_mean_inner_product = finite(geometry.max_inner_product(target.means[target.classes]))
    found.epsilon_2 = finite(np.abs(source.priors - target.priors).max())
    residuals = geometry.class_hull_residuals(source, target)
    for row, shift, floor, residual in zip(found.classes, shifts, floors, residuals, strict=True):
        row.class_shift, row.class_shift_floor = finite(shift), finite(floor)
        row.hull_residual = finite(residual)


def measure(found: TargetAudit, source: LabelledPoints, target: LabelledPoints, seed: int) -> None:
    """Fill in all that needs the target's labels. `found` has the source's figures already."""
    compare_means(found, source, target)
    found.source_mean_accuracy = target.accuracy(target.largest_dot_product(source))
    found.target_mean_accuracy = target.accuracy(target.largest_dot_product(target))
    found.nearest_source_mean_accuracy = target.accuracy(target.nearest_mean(source))
    moved = geometry.class_distances(source, target, seed)
    class_w1 = {label: each.value for label, each in moved.items()}
    pairs = bounds.class_margins(source, target)
    drops = bounds.margin_drops(pairs)
    # A sampled W1 can fall below the drop, which the true one never does.
    at_least_drops = {label: max(class_w1[label], drops[label]) for label in drops}
    found.epsilon_1 = finite(max(class_w1.values()))
    found.epsilon_1_l1 = finite(geometry.largest_l1(source, target, moved.values()))
    found.target_error_bound = finite(bounds.error_bound(pairs, drops, target.priors))
    found.target_error_bound_w1 = finite(bounds.error_bound(pairs, at_least_drops, target.priors))
    if any(each.noise_level is not None for each in moved.values()):
        found.estimated += ["class_w1", "epsilon_1", "epsilon_1_l1", "target_error_bound_w1"]
    intervals = _shift_intervals(source, target, seed)
    intervals["target_error_bound"] = _bound_interval(source, target, pairs, seed)
    intervals["source_mean_accuracy"] = wilson(found.source_mean_accuracy, len(target))
    for name, ends in intervals.items():
        found.set_interval(name, *ends)

    for label, row in enumerate(found.classes):
        row.margin_drop = finite(drops.get(label))
        if label in moved:
            row.class_w1, row.class_w1_floor = (
                finite(moved[label].value),
                finite(moved[label].noise_level),
            )
        elif target.counts[label]:
            reach = 2 * max(source.radius, target.radius) * (row.hull_residual or 0.0)
            row.novel_bias = {name: float(loss.lipschitz * reach) for name, loss in LOSSES.items()}
        elif source.counts[label]:
            row.status = "missing"

    if missing := [row.name for row in found.classes if row.status == "missing"]:
        found.warnings.append(
            f"It has no labelled image of {listed(missing)}, so the losses that need the "
            "target mean of every class are null."
        )
    else:
        own = {"hinge": found.hinge or {}, "logistic": found.logistic or {}}
        both = pair_losses(source, target, own)
        found.hinge, found.logistic = both["hinge"], both["logistic"]
    if len(target.classes) < 2:
        found.warnings.append("It has only one class, so max_mean_inner_product is null.")
    if few := [found.classes[label].name for label in np.flatnonzero(target.counts == 1)]:
        found.warnings.append(
            f"It has only a single image of {listed(few)}, so the figures for such a class are "
            "unreliable."
        )


def _shift_intervals(
    source: LabelledPoints, target: LabelledPoints, seed: int
) -> dict[str, tuple[float, float]]:
    """Bootstrap intervals of the class-mean shifts, with each class resampled on both sides."""
    observed, resampled = [], []
    for label in shared_classes(source, target):
        rng = source.generator(label, seed)
        before, after = (
            _resampled_means(side.points[side.rows[label]], rng) for side in (source, target)
        )
        observed.append(norms(source.means[label] - target.means[label]))
        resampled.append(norms(before - after))
    return {
        "mean_shift": bootstrap_interval(np.mean(observed), np.mean(resampled, axis=0)),
        "max_class_shift": bootstrap_interval(np.max(observed), np.max(resampled, axis=0)),
    }


def _bound_interval(
    source: LabelledPoints, target: LabelledPoints, pairs: bounds.Margins, seed: int
) -> tuple[float, float]:
    """The bootstrap interval of the error bound, with the classifier held fixed."""
    generators = {label: source.generator(label, seed) for label in pairs}

    def bound(drawn: bounds.Margins) -> float:
        return bounds.error_bound(drawn, bounds.margin_drops(drawn), target.priors)

    def resample(label: int, values: np.ndarray) -> np.ndarray:
        return generators[label].choice(values, len(values))

    resampled = [
        bound({c: (resample(c, old), resample(c, new)) for c, (old, new) in pairs.items()})
        for _ in range(_RESAMPLES // 2)
    ]
    return bootstrap_interval(bound(pairs), np.array(resampled), most=1)


def _resampled_means(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n = len(points)
    counts = [np.bincount(rng.integers(n, size=n), minlength=n) for _ in range(_RESAMPLES)]
    return np.array(counts, points.dtype) @ points / n
