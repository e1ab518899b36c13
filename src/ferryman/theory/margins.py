"""A bound on the dot-product classifier's target error, from how far its margins fell."""

import numpy as np

from ferryman.stats.transport import drop
from ferryman.theory.side import Side, shared_classes

# For each shared class, the margins of its source points and of its target points.
Margins = dict[int, tuple[np.ndarray, np.ndarray]]


def class_margins(source: Side, target: Side) -> Margins:
    """Each point's distance to the nearest boundary of its class, or 0 if it is misclassified.

    The boundaries are those of the dot-product classifier with the source's class means.
    """
    margins, means, squares = {}, source.means, np.square(source.means).sum(axis=1)
    for label in shared_classes(source, target):
        others = source.classes[source.classes != label]
        lengths = np.sqrt(
            (squares[others] + squares[label] - 2 * (means @ means[label])[others]).clip(0)
        )
        # Two classes with the same mean have no boundary, so their margins are 0.
        lengths[lengths**2 <= 1e-13 * (squares[others] + squares[label])] = np.inf
        products = (data.of(label) @ means.T for data in (source, target))
        before, after = (
            ((each[:, [label]] - each[:, others]) / lengths).min(axis=1).clip(0)
            for each in products
        )
        margins[int(label)] = before, after
    return margins


def margin_drops(margins: Margins) -> dict[int, float]:
    """How far each class's target margins lie below its source margins."""
    return {label: float(drop(*pair)) for label, pair in margins.items()}


def error_bound(margins: Margins, drops: dict[int, float], target_priors: np.ndarray) -> float:
    """An upper bound on the target error of the dot-product classifier with the source's means.

    `drops` are the margin drops, or anything larger, such as each class's W1. Every point of a
    novel class counts as an error.
    """
    surely_right = sum(
        target_priors[label] * (1 - _class_bound(before, drops[label]))
        for label, (before, _) in margins.items()
    )
    return float(np.clip(1 - surely_right, 0, 1))


def _class_bound(margins: np.ndarray, margin_drop: float) -> float:
    """The least ramp loss + `margin_drop`/γ, for γ among the positive source `margins`."""
    ordered = np.sort(margins)
    usable = ordered > 0
    gammas = ordered[usable]
    at_or_below = np.arange(1, len(ordered) + 1)[usable]
    ramp = (at_or_below - ordered.cumsum()[usable] / gammas) / len(ordered)
    return float(np.min(ramp + margin_drop / gammas, initial=1.0))
