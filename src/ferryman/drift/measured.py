"""Fill in what labels on both sides allow: geometry, accuracies, losses and bounds."""

import numpy as np

from ferryman.core.errors import listed
from ferryman.drift import bootstrap
from ferryman.drift.findings import TargetAudit
from ferryman.theory import distances, geometry, margins
from ferryman.theory.figures import LossFigures, finite
from ferryman.theory.loss_bounds import pair_losses
from ferryman.theory.margin_losses import LOSSES
from ferryman.theory.side import Side, shared_classes


def compare_means(found: TargetAudit, source: Side, target: Side) -> None:
    """How far the classes moved. The target's classes may be guesses."""
    shifts, floors = geometry.class_shifts(source, target), geometry.shift_floors(source, target)
    if len(shared := shared_classes(source, target)):
        found.mean_shift = finite(shifts[shared].mean())
        found.max_class_shift = finite(shifts[shared].max())
    if np.isfinite(floors).any():
        found.mean_shift_floor = finite(np.nanmean(floors))
    found.radius = max(source.radius, target.radius)
    found.max_mean_inner_product = finite(geometry.max_inner_product(target.means[target.classes]))
    found.epsilon_2 = finite(np.abs(source.shares - target.shares).max())
    residuals = geometry.class_hull_residuals(source, target)
    for row, shift, floor, residual in zip(found.classes, shifts, floors, residuals, strict=True):
        row.class_shift, row.class_shift_floor = finite(shift), finite(floor)
        row.hull_residual = finite(residual)


def measure(
    found: TargetAudit, source: Side, target: Side, losses: dict[str, LossFigures], seed: int
) -> None:
    """`losses` are the source's own."""
    compare_means(found, source, target)
    found.source_mean_accuracy = target.accuracy(target.best_mean(source))
    found.target_mean_accuracy = target.accuracy(target.best_mean(target))
    found.nearest_source_mean_accuracy = target.accuracy(target.nearest_mean(source))
    moved = distances.class_distances(source, target, seed)
    class_w1 = {label: each.value for label, each in moved.items()}
    pairs = margins.class_margins(source, target)
    drops = margins.margin_drops(pairs)
    # A sampled W1 can fall below the drop, which the true one never does.
    at_least_drops = {label: max(class_w1[label], drops[label]) for label in drops}
    found.epsilon_1 = finite(max(class_w1.values()))
    found.epsilon_1_l1 = finite(distances.largest_l1(source, target, moved.values()))
    found.target_error_bound = finite(margins.error_bound(pairs, drops, target.shares))
    found.target_error_bound_w1 = finite(margins.error_bound(pairs, at_least_drops, target.shares))
    if any(each.floor is not None for each in moved.values()):
        found.estimated += ["class_w1", "epsilon_1", "epsilon_1_l1", "target_error_bound_w1"]
    found.intervals |= bootstrap.shift_intervals(source, target, seed)
    found.intervals["target_error_bound"] = bootstrap.bound_interval(source, target, pairs, seed)
    found.intervals["source_mean_accuracy"] = bootstrap.share_interval(
        found.source_mean_accuracy, len(target)
    )

    for label, row in enumerate(found.classes):
        row.margin_drop = finite(drops.get(label))
        if label in moved:
            row.class_w1, row.class_w1_floor = (
                finite(moved[label].value),
                finite(moved[label].floor),
            )
        elif target.counts[label]:
            reach = 2 * max(source.radius, target.radius) * (row.hull_residual or 0.0)
            row.novel_bias = {name: float(loss.lipschitz * reach) for name, loss in LOSSES.items()}
        elif source.counts[label]:
            row.status = "missing"

    if missing := [row.name for row in found.classes if row.status == "missing"]:
        found.warnings.append(
            f"It has no labelled image of {listed(missing)}, so the losses that need every "
            "class's target mean are null."
        )
    else:
        both = pair_losses(source, target, losses)
        found.hinge, found.logistic = both["hinge"], both["logistic"]
    if len(target.classes) < 2:
        found.warnings.append("It has one class, so max_mean_inner_product is null.")
    if few := [found.classes[label].name for label in np.flatnonzero(target.counts == 1)]:
        found.warnings.append(f"It has a single image of {listed(few)}: those figures are noise.")
