"""An audit's outcome in plain words."""

from collections import Counter

from ferryman.core.errors import counted
from ferryman.core.results import percent
from ferryman.drift.findings import ClassAudit, Estimate, TargetAudit

SMALL_LOSS, LARGE_LOSS = 0.03, 0.15
_UNINFORMATIVE_RANGE = 0.75
_DRIFT, _FEWEST_TO_SEE_A_CHANGE = 0.01, 50
_BROKEN = "feed broken"
# For each grade, from worst to best: its label, and what accuracy then does.
_GRADES = {
    "breaks": ("falls sharply", "falls sharply"),
    "weakens": ("falls", "falls"),
    "unclear": ("unclear", "may or may not hold"),
    "unknown": ("not known", "is not known"),
    "holds": ("holds", "holds"),
}


def grade(target: TargetAudit, source_accuracy: float | None) -> str:
    """One of `_GRADES`. With `--fail-under`, a failure never holds, and a pass is never unclear."""
    outcome = _against_source(target, source_accuracy)
    if target.passed and outcome in ("unclear", "unknown"):
        return "holds"
    return "unclear" if outcome == "holds" and target.passed is False else outcome


def outcome_label(target: TargetAudit, source_accuracy: float | None) -> str:
    """The outcome in a word or two, for a table."""
    return _BROKEN if target.broken_share else _GRADES[grade(target, source_accuracy)][0]


def worst_of(targets: list[TargetAudit], source_accuracy: float | None) -> int:
    """The position of the target that most needs attention."""

    def key(position: int) -> tuple[bool, int, float]:
        target = targets[position]
        rank = [*_GRADES].index(grade(target, source_accuracy))
        return target.passed is not False, rank, target.estimate.accuracy or 0.0

    return min(range(len(targets)), key=key)


def headline(
    targets: list[TargetAudit], source_accuracy: float | None, threshold: float | None
) -> str:
    """One verdict for all targets. `threshold` is the value of `--fail-under`."""
    if len(targets) == 1:
        return targets[0].verdict
    total, counts = len(targets), Counter(outcome_label(each, source_accuracy) for each in targets)
    all_targets = "both targets" if total == 2 else f"all {total} targets"

    def on(label: str) -> str:
        return f"on {all_targets if counts[label] == total else counted(counts[label], 'target')}"

    sentences = []
    if threshold is not None:
        who = f"{all_targets.capitalize()} pass"
        if failed := sum(not target.passed for target in targets):
            who = f"{failed} of the {total} targets {'fails' if failed == 1 else 'fail'}"
        sentences.append(f"{who} {_threshold(threshold)}.")
    elif clauses := [f"{verb} {on(label)}" for label, verb in _GRADES.values() if counts[label]]:
        joined = " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
        sentences.append(f"Accuracy {joined}.")
    if counts[_BROKEN]:
        sentences.append(f"The image feed is broken {on(_BROKEN)}.")
    return " ".join(sentences)


def verdict(target: TargetAudit, source_accuracy: float | None, threshold: float | None) -> str:
    """One target's outcome in a few sentences. `threshold` is the value of `--fail-under`."""
    if target.estimate.accuracy is not None:
        sentences = _opening(target, source_accuracy, threshold), _accuracy(target, source_accuracy)
        return " ".join(filter(None, sentences))
    failed = "" if threshold is None else f"It fails {_threshold(threshold)}. "
    if target.broken_share:
        return f"The image feed is broken, so no accuracy can be given. {failed}".strip()
    return f"No accuracy can be given. {failed}{_drift(target)}".strip()


def label_and_reason(
    target: TargetAudit, source_accuracy: float | None, threshold: float | None
) -> tuple[str, str]:
    """A target's one verdict for a table, and why. A threshold overrules the source's accuracy."""
    estimate, outcome = target.estimate, _against_source(target, source_accuracy)
    label = outcome_label(target, source_accuracy)
    if threshold is not None:
        label = "passes" if target.passed else "fails"
    if target.broken_share:
        return label, "The images are blank or repeated."
    if estimate.accuracy is None:
        return label, "No accuracy can be given."
    if target.unrelated:
        return label, "The images seem to be of something else."
    if threshold is not None:
        if not target.passed and estimate.accuracy >= threshold:
            return label, f"It may be as low as {percent(estimate.low)}."
        fell = ", although lower than on the source" * (outcome in ("weakens", "breaks"))
        return (
            label,
            f"It is above the threshold{fell}." if target.passed else "It is below the threshold.",
        )
    if (usual := target.unseen_source_accuracy or source_accuracy) is None:
        return label, "The accuracy on the source is not known."
    reasons = {
        "holds": "No change was found."
        if _is_unchanged(target)
        else "It is about as high as on the source.",
        "unclear": f"It may be as low as {percent(estimate.low)}.",
    }
    lost = f"It is {100 * (usual - estimate.accuracy):.0f} points lower than on the source."
    return label, reasons.get(outcome, lost)


def is_uninformative(estimate: Estimate) -> bool:
    """Whether a label-free range is so wide that a single figure would mislead."""
    return estimate.method == "label-free" and width_of(estimate) > _UNINFORMATIVE_RANGE


def novel_in_words(target: TargetAudit) -> str:
    """The fraction of novel images, with its range if it is an estimate."""
    span = target.intervals.get("novel_share")
    if span is None:
        return percent(target.novel_share)
    if target.novel_share is None:
        return "cannot tell"
    return f"~{target.novel_share:.0%} ({span['low']:.0%} to {span['high']:.0%})"


def is_measured(target: TargetAudit) -> bool:
    """Whether the per-class figures come from the target's labels, and not from predictions."""
    return target.source_mean_accuracy is not None


def by_accuracy_lost(target: TargetAudit) -> list[ClassAudit]:
    """The target's classes, starting with the one that loses the most accuracy."""

    def key(row: ClassAudit) -> tuple[bool, float, float]:
        lost = _accuracy_lost(row, is_measured(target))
        return row.damaged, -1 if lost is None else lost, row.class_shift or 0

    return sorted(target.classes, key=key, reverse=True)


def _against_source(target: TargetAudit, source_accuracy: float | None) -> str:
    """The grade from comparing the target with the source, whatever `--fail-under` says."""
    estimate, usual = target.estimate, target.unseen_source_accuracy or source_accuracy
    if target.broken_share:
        return "breaks"
    if target.unrelated:
        return "breaks"
    if estimate.accuracy is None or estimate.low is None or usual is None:
        return "unknown"
    loss = usual - estimate.accuracy
    if loss > SMALL_LOSS and (estimate.high or 0) < usual:
        return "breaks" if loss > LARGE_LOSS else "weakens"
    if _is_unchanged(target):
        return "holds"
    return "holds" if loss <= SMALL_LOSS and usual - estimate.low <= LARGE_LOSS else "unclear"


def _is_unchanged(target: TargetAudit) -> bool:
    """Whether an unlabelled target looks just like the source, so that its range is only noise."""
    drifted = (target.drift.p_value or 0) < _DRIFT
    few = target.n < _FEWEST_TO_SEE_A_CHANGE
    return not (target.n_labelled or target.shifted or target.causes or drifted or few)


def _opening(target: TargetAudit, source_accuracy: float | None, threshold: float | None) -> str:
    """Whether the target passes, and how accuracy changes unless that would seem to disagree."""
    outcome = _against_source(target, source_accuracy)
    change = "" if outcome == "unknown" else f"Accuracy {_GRADES[outcome][1]}."
    if target.unrelated:
        change = (
            "The target seems unrelated to the source's classes, or changed beyond recognition."
        )
    if target.broken_share:
        change = "The image feed is broken."
    if threshold is None:
        return change
    if target.passed:
        return f"It passes {_threshold(threshold)}. {change * (outcome != 'unclear')}".strip()
    reason = ""
    above = (target.estimate.accuracy or 0) >= threshold and not target.unrelated
    if target.n_labelled < target.n and above:
        reason = ", because the lower end of its range is below that"
    return f"It fails {_threshold(threshold)}{reason}. {change * (outcome != 'holds')}".strip()


def _accuracy(target: TargetAudit, source_accuracy: float | None) -> str:
    """A sentence with the target's accuracy, how it was found, and the source's."""
    estimate, labels = target.estimate, counted(target.n_labelled, "labelled image")
    figure = f"{percent(estimate.accuracy)} ({percent(estimate.low)} to {percent(estimate.high)})"
    if is_uninformative(estimate):
        figure = f"anywhere from {estimate.low:.0%} to {estimate.high:.0%}"
    basis = {
        "labels": f"Measured on {labels}",
        "prediction-powered": f"Estimated with {labels}",
        "label-free": "Estimated without labels",
    }[str(estimate.method)]
    if target.unrelated:
        basis = "If it does show those classes"
    usual = ""
    if target.unseen_source_accuracy is not None:
        usual = f", compared with about {target.unseen_source_accuracy:.0%} on unseen source images"
    elif source_accuracy is not None:
        usual = f", compared with {percent(source_accuracy)} on the source"
    return f"{basis}, the accuracy is {figure}{usual}."


def _drift(target: TargetAudit) -> str:
    if target.drift.p_value is None:
        return ""
    if target.drift.p_value < 0.05:
        return f"The target differs from the source (p = {target.drift.p_value:.3f})."
    return f"No difference from the source was found (p = {target.drift.p_value:.2f})."


def _accuracy_lost(row: ClassAudit, measured: bool) -> float | None:
    """A class's accuracy on the source minus that on the target. A novel class loses it all."""
    accuracy = row.accuracy if measured else row.estimated_accuracy
    if row.status == "novel":
        return 1 - (row.accuracy or 0)
    if accuracy is None or row.source_accuracy is None or row.status == "missing":
        return None
    return row.source_accuracy - accuracy


def _threshold(threshold: float) -> str:
    return f"the accuracy threshold of {percent(threshold)}"


def width_of(estimate: Estimate) -> float:
    return (estimate.high or 0) - (estimate.low or 0)
