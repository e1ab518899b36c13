"""Fill in what labels on both sides allow: geometry, accuracies, losses and bounds."""

from typing import Any

import numpy as np

from ferryman.core.errors import listed
from ferryman.core.results import plain
from ferryman.shift import bootstrap, distances, geometry, margins
from ferryman.shift.findings import TargetAudit, record
from ferryman.shift.loss_bounds import pair_losses
from ferryman.shift.margin_losses import LOSSES
from ferryman.shift.side import Side


def measure(
    found: TargetAudit, source: Side, target: Side, losses: dict[str, dict[str, Any]], seed: int
) -> None:
    """`losses` are the source's own."""
    shifts, floors = geometry.class_shifts(source, target), geometry.shift_floors(source, target)
    record(
        found, geometry.pair_geometry(source, target, floors) | geometry.accuracies(source, target)
    )
    moved = distances.class_distances(source, target, seed)
    class_w1 = {label: each.value for label, each in moved.items()}
    pairs = margins.class_margins(source, target)
    drops = margins.margin_drops(pairs)
    # A sampled W1 can fall below the drop, which the true one never does.
    at_least_drops = {label: max(class_w1[label], drops[label]) for label in drops}
    record(
        found,
        {
            "epsilon_1": max(class_w1.values()),
            "epsilon_1_l1": distances.largest_l1(source, target, moved.values()),
            "target_error_bound": margins.error_bound(pairs, drops, target.shares),
            "target_error_bound_w1": margins.error_bound(pairs, at_least_drops, target.shares),
        },
    )
    if any(each.floor is not None for each in moved.values()):
        found.estimated += ["class_w1", "epsilon_1", "epsilon_1_l1", "target_error_bound_w1"]
    found.intervals |= bootstrap.shift_intervals(source, target, seed)
    found.intervals["target_error_bound"] = bootstrap.bound_interval(source, target, pairs, seed)
    found.intervals["source_mean_accuracy"] = bootstrap.share_interval(
        found.source_mean_accuracy or 0.0, len(target), seed
    )

    residuals = geometry.class_hull_residuals(source, target)
    for label, row in enumerate(found.classes):
        figures = {"class_shift": shifts[label], "class_shift_floor": floors[label]}
        record(row, figures | {"hull_residual": residuals[label], "margin_drop": drops.get(label)})
        if label in moved:
            record(row, {"class_w1": moved[label].value, "class_w1_floor": moved[label].floor})
        elif target.counts[label]:
            reach = 2 * max(source.radius, target.radius) * float(residuals[label])
            row.novel_bias = {name: float(loss.lipschitz * reach) for name, loss in LOSSES.items()}
        elif source.counts[label]:
            row.status = "missing"

    if missing := [row.name for row in found.classes if row.status == "missing"]:
        found.warnings.append(
            f"It has no labelled image of {listed(missing)}, so the losses that need every "
            "class's target mean are null."
        )
    else:
        record(found, plain(pair_losses(source, target, losses)))
    if len(target.classes) < 2:
        found.warnings.append("It has one class, so max_mean_inner_product is null.")
    if few := [found.classes[label].name for label in np.flatnonzero(target.counts == 1)]:
        found.warnings.append(f"It has a single image of {listed(few)}: those figures are noise.")
