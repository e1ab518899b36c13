"""Each bound beside the measured value that it bounds."""

from dataclasses import dataclass

from ferryman.drift.findings import TargetAudit


@dataclass(frozen=True)
class Bound:
    quantity: str
    measured: float
    name: str
    value: float
    vacuous: bool


# A loss of 1 is what scoring every class alike gives, so a bound of 1 or more says nothing.
_LOSS_BOUNDS = (
    ("sup_loss_source", "source_bound"),
    ("sup_loss_source", "collision_bound"),
    ("task_loss", "task_bound"),
    ("sup_loss_moved_means", "lemma_bound"),
    ("sup_loss_target", "target_loss_bound"),
    ("bias", "bias_sup"),
    ("bias", "bias_bound"),
    ("bias", "bias_bound_subgaussian"),
)


def bounds_of(target: TargetAudit) -> list[Bound]:
    found = []
    if target.source_mean_accuracy is not None:
        error = 1 - target.source_mean_accuracy
        for name in ("target_error_bound", "target_error_bound_w1"):
            value = getattr(target, name)
            found.append(Bound("1 − source_mean_accuracy", error, name, value, value >= 1 - 1e-9))
    for loss in ("hinge", "logistic"):
        figures = getattr(target, loss) or {}
        for quantity, name in _LOSS_BOUNDS:
            if figures.get(quantity) is not None and (value := figures.get(name)) is not None:
                shown = f"{loss} " + ("|bias|" if quantity == "bias" else quantity)
                found.append(Bound(shown, abs(figures[quantity]), name, value, value >= 1))
    if dm := target.dm:
        error, value = 1 - dm["augmented_mean_accuracy"], dm["dm_error_bound"]
        found.append(
            Bound("1 − augmented_mean_accuracy", error, "dm_error_bound", value, value >= 1)
        )
    return found
