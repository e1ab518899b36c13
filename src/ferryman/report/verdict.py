"""An audit's outcome in plain words, and what to do next."""

from ferryman.core.errors import listed
from ferryman.core.results import percent
from ferryman.shift.findings import ClassAudit, TargetAudit

_SMALL_LOSS, _LARGE_LOSS = 0.03, 0.15
_WIDE_INTERVAL = 0.15
_NOTABLE_NOVELTY = 0.03


def grade(target: TargetAudit, source_accuracy: float | None) -> str:
    """`holds`, `weakens`, `breaks`, `unclear` or `unknown`, against accuracy on the source."""
    estimate = target.estimate
    if estimate.accuracy is None or estimate.low is None or source_accuracy is None:
        return "unknown"
    loss = source_accuracy - estimate.accuracy
    if loss > _SMALL_LOSS and (estimate.high or 0) < source_accuracy:
        return "breaks" if loss > _LARGE_LOSS else "weakens"
    close = loss <= _SMALL_LOSS and source_accuracy - estimate.low <= _LARGE_LOSS
    return "holds" if close else "unclear"


def verdict(target: TargetAudit, source_accuracy: float | None) -> str:
    estimate = target.estimate
    if estimate.accuracy is None:
        return f"No accuracy can be given. {_drift(target)}".strip()
    span = f"({percent(estimate.low)} to {percent(estimate.high)})"
    basis = {
        "labels": f"Measured on {target.n_labelled:,} labels",
        "prediction-powered": f"Estimated with {target.n_labelled:,} labels",
        "label-free": "Estimated without labels",
    }[str(estimate.method)]
    figure = f"{basis}: {percent(estimate.accuracy)} {span}"
    opening = {
        "holds": "Accuracy holds.",
        "weakens": "Accuracy falls.",
        "breaks": "Accuracy falls sharply.",
        "unclear": "It is unclear whether accuracy holds.",
        "unknown": "",
    }[grade(target, source_accuracy)]
    against = (
        "" if source_accuracy is None else f", against {percent(source_accuracy)} on the source"
    )
    return f"{opening} {figure}{against}.".strip()


def next_steps(target: TargetAudit, source_accuracy: float | None) -> list[str]:
    estimate, steps = target.estimate, []
    outcome = grade(target, source_accuracy)
    if estimate.method == "label-free" or estimate.accuracy is None:
        steps.append(
            "Label 50 target images picked at random, and audit again with `--target-labels`. "
            "Without labels nothing is guaranteed."
        )
    elif (estimate.high or 1) - (estimate.low or 0) > _WIDE_INTERVAL:
        steps.append("Label more target images, picked at random, to narrow the interval.")
    if outcome in ("weakens", "breaks"):
        steps.append(
            "Adapt the classifier: `ferryman select` picks images to label, and "
            "`ferryman fit --source` uses them together with the source."
        )
        if worst := [
            row.name
            for row in by_damage(target)[:3]
            if (damage(row, is_measured(target)) or 0) > _SMALL_LOSS
        ]:
            steps.append(f"Look first at {listed(worst)}, which lose the most.")
        refit = target.target_mean_accuracy
        if refit is not None and refit < (source_accuracy or 0) - _LARGE_LOSS:
            steps.append(
                f"Even the target's own class means reach only {percent(refit)}. Try another "
                "encoder, or `ferryman pretrain` on the target's images."
            )
    if (target.novel_share or 0) >= _NOTABLE_NOVELTY:
        steps.append(
            f"{percent(target.novel_share)} of the target seems to belong to no source class. "
            "Check the novel images, and add classes if they are real."
        )
    return steps or ["Nothing needs changing. Audit again when the data changes."]


def is_measured(target: TargetAudit) -> bool:
    return target.source_mean_accuracy is not None


def damage(row: ClassAudit, measured: bool) -> float | None:
    """The accuracy that a class loses. A novel class loses all."""
    accuracy = row.accuracy if measured else row.estimated_accuracy
    if row.status == "novel":
        return 1 - (row.accuracy or 0)
    if accuracy is None or row.source_accuracy is None or row.status == "missing":
        return None
    return row.source_accuracy - accuracy


def by_damage(target: TargetAudit) -> list[ClassAudit]:
    def key(row: ClassAudit) -> tuple[float, float]:
        lost = damage(row, is_measured(target))
        return -1 if lost is None else lost, row.class_shift or 0

    return sorted(target.classes, key=key, reverse=True)


def _drift(target: TargetAudit) -> str:
    if target.drift.p_value is None:
        return ""
    if target.drift.p_value < 0.05:
        return f"The target differs from the source (p = {target.drift.p_value:.3f})."
    return f"No difference from the source was found (p = {target.drift.p_value:.2f})."
