"""An audit's outcome in plain words, and what to do next."""

from collections import Counter

from ferryman.core.errors import listed
from ferryman.core.results import percent
from ferryman.drift.causes import CAMERA_FAULTS
from ferryman.drift.findings import ClassAudit, Estimate, TargetAudit

_SMALL_LOSS, _LARGE_LOSS = 0.03, 0.15
_WIDE_INTERVAL = 0.15
_TELLS_NOTHING = 0.75  # The width of a range.
_OPENINGS = {
    "holds": "Accuracy holds.",
    "weakens": "Accuracy falls.",
    "breaks": "Accuracy falls sharply.",
    "unclear": "It is unclear whether accuracy holds.",
    "unknown": "",
}
_WORDS = {
    "breaks": "falls sharply",
    "weakens": "falls",
    "unclear": "unclear",
    "unknown": "not known",
    "holds": "holds",
}


def grade(target: TargetAudit, source_accuracy: float | None) -> str:
    """`holds`, `weakens`, `breaks`, `unclear` or `unknown`. What fails its gate never holds."""
    outcome = _against_source(target, source_accuracy)
    return "unclear" if outcome == "holds" and target.passed is False else outcome


def in_a_word(target: TargetAudit, source_accuracy: float | None) -> str:
    return "feed broken" if target.broken_share else _WORDS[grade(target, source_accuracy)]


def worst_of(targets: list[TargetAudit], source_accuracy: float | None) -> int:
    def key(position: int) -> tuple[bool, int, float]:
        target = targets[position]
        rank = [*_WORDS].index(grade(target, source_accuracy))
        return target.passed is not False, rank, target.estimate.accuracy or 0.0

    return min(range(len(targets)), key=key)


def headline(targets: list[TargetAudit], source_accuracy: float | None, gate: float | None) -> str:
    """One verdict for all targets."""
    if len(targets) == 1:
        return targets[0].verdict
    words = Counter(in_a_word(target, source_accuracy) for target in targets)
    told = {"unclear": "is unclear", "not known": "is not known"}
    counted = [
        f"{told.get(word, word)} on {'all ' * (words[word] == len(targets))}{words[word]}"
        for word in _WORDS.values()
        if words[word]
    ]
    joined = " and ".join(filter(None, [", ".join(counted[:-1]), *counted[-1:]]))
    sentences = [f"Accuracy {joined}."] * bool(counted)
    sentences += [f"The feed is broken on {words['feed broken']}."] * bool(words["feed broken"])
    opening = f"There are {len(targets)} targets."
    if gate is not None:
        failed = sum(not target.passed for target in targets)
        opening = f"{failed} of {len(targets)} targets fail{'s' * (failed == 1)} the gate"
        opening = opening if failed else f"All {len(targets)} targets pass the gate"
        opening += f" of {percent(gate)}."
    return " ".join([opening, *sentences])


def verdict(target: TargetAudit, source_accuracy: float | None, gate: float | None) -> str:
    estimate = target.estimate
    if estimate.accuracy is None:
        failed = "" if gate is None else f"It fails the gate of {percent(gate)}. "
        if target.broken_share:
            return f"The feed is broken, so no accuracy can be given. {failed}".strip()
        return f"No accuracy can be given. {failed}{_drift(target)}".strip()
    figure = f"{percent(estimate.accuracy)} ({percent(estimate.low)} to {percent(estimate.high)})"
    if tells_nothing(estimate):
        figure = f"anywhere from {estimate.low:.0%} to {estimate.high:.0%}"
    basis = {
        "labels": f"Measured on {target.n_labelled:,} labels",
        "prediction-powered": f"Estimated with {target.n_labelled:,} labels",
        "label-free": "Estimated without labels",
    }[str(estimate.method)]
    against = ""
    if target.unseen_source_accuracy is not None:
        against = f", against about {target.unseen_source_accuracy:.0%} on unseen source images"
    elif source_accuracy is not None:
        against = f", against {percent(source_accuracy)} on the source"
    opening = _opening(target, source_accuracy, gate)
    return f"{opening} {basis}: {figure}{against}.".strip()


def tells_nothing(estimate: Estimate) -> bool:
    """Then its single figure would only mislead."""
    wide = (estimate.high or 0) - (estimate.low or 0) > _TELLS_NOTHING
    return wide and estimate.method == "label-free"


def _against_source(target: TargetAudit, source_accuracy: float | None) -> str:
    estimate, usual = target.estimate, target.unseen_source_accuracy or source_accuracy
    if target.broken_share:
        return "breaks"
    if target.unrelated:
        return "breaks" if target.unrelated == "seems" else "unclear"
    if estimate.accuracy is None or estimate.low is None or usual is None:
        return "unknown"
    loss = usual - estimate.accuracy
    if loss > _SMALL_LOSS and (estimate.high or 0) < usual:
        return "breaks" if loss > _LARGE_LOSS else "weakens"
    return "holds" if loss <= _SMALL_LOSS and usual - estimate.low <= _LARGE_LOSS else "unclear"


def _opening(target: TargetAudit, source_accuracy: float | None, gate: float | None) -> str:
    outcome = _against_source(target, source_accuracy)
    change = _OPENINGS[outcome]
    if target.unrelated:
        change = (
            f"The target {target.unrelated} unrelated to the source's classes, or changed beyond "
            "recognition."
        )
    if target.broken_share:
        change = "The feed is broken."
    if gate is None:
        return change
    if target.passed:
        return f"It passes the gate of {percent(gate)}. {change * (outcome != 'unclear')}".strip()
    reason = "."
    if target.n_labelled < target.n and (target.estimate.accuracy or 0) >= gate:
        reason = ", since its range reaches below that."
    return f"It fails the gate of {percent(gate)}{reason} {change * (outcome != 'holds')}".strip()


def next_steps(target: TargetAudit, source_accuracy: float | None) -> list[str]:
    estimate, outcome = target.estimate, grade(target, source_accuracy)
    if target.broken_share:
        return ["Mend the feed, and audit again. Labelling these images would be wasted."]
    faults = [cause for cause in target.causes if cause in CAMERA_FAULTS and outcome != "holds"]
    steps = [f"Mend the camera first ({', '.join(faults)}), if you can."] * bool(faults)
    if estimate.method == "label-free" or estimate.accuracy is None:
        steps.append(
            "Label the 50 images that `ferryman select --for audit` draws, and audit again with "
            "`--target-labels`. Without labels nothing is guaranteed."
        )
    elif (estimate.high or 1) - (estimate.low or 0) > _WIDE_INTERVAL:
        steps.append("Label a larger sample to narrow the interval.")
    if target.unrelated:
        steps.append("Look at its images, and check that they are the ones you meant.")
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
    if target.passed is False and not steps:
        steps.append("The classifier is too weak for this gate. Improve it with `ferryman fit`.")
    if "novel" in target.causes and target.novel_share:
        steps.append("Check the novel images, and add classes if they are real.")
    return steps or ["Nothing needs changing. Audit again when the data changes."]


def novel_in_words(target: TargetAudit) -> str:
    span = target.intervals.get("novel_share")
    if span is None:
        return percent(target.novel_share)
    if target.novel_share is None:
        return "cannot tell"
    return f"~{target.novel_share:.0%} ({span['low']:.0%} to {span['high']:.0%})"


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
