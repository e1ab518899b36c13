"""The accuracy of each class in a target, and whether a loss is more than noise."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, expit, logit

from ferryman.drift.findings import ClassAudit
from ferryman.stats.intervals import wilson

_NOTABLE_LOSS, _FALSE_ALARMS, _FEWEST = 0.03, 0.025, 5
_WIDEST_OFFSET = 20.0


def is_damaged(row: ClassAudit, accuracy: float | None, n: float, n_classes: int) -> bool:
    """Whether this `accuracy` on `n` images is clearly below the source's."""
    if accuracy is None or row.source_accuracy is None or n < _FEWEST:
        return False
    # A binomial test, against a source whose own accuracy may be a standard error lower.
    usual = wilson(row.source_accuracy, row.n_source, z=1)[0] - _NOTABLE_LOSS
    p_value = betainc(n - accuracy * n + 1e-9, accuracy * n + 1, min(1.0, 1 - usual))
    return bool(p_value < _FALSE_ALARMS / n_classes)


def estimate_classes(
    rows: list[ClassAudit], right: np.ndarray, counts: np.ndarray, n: int, total: float, moved: bool
) -> None:
    """Fill in the label-free figures, from the expected `counts` and those that are `right`.

    Unless the target has `moved`, a class keeps the source's accuracy if it is not clearly damaged.
    All classes then get one offset in log odds, with which they add up to the `total` accuracy.
    """
    accuracies = (right + 0.01) / (counts + 0.02)
    for place, row in enumerate(rows):
        row.damaged = is_damaged(row, accuracies[place], counts[place], len(rows))
        if not (moved or row.damaged) and row.source_accuracy is not None:
            accuracies[place] = (row.source_accuracy * row.n_source + 0.5) / (row.n_source + 1)

    def excess(offset: float) -> float:
        return float(counts @ expit(logit(accuracies) + offset)) / n - total

    offset = -_WIDEST_OFFSET * np.sign(excess(0.0))
    if excess(0.0) * excess(offset) < 0:
        offset = brentq(excess, 0, offset)
    for row, accuracy, count in zip(rows, expit(logit(accuracies) + offset), counts, strict=True):
        row.estimated_share = float(count / n)
        row.estimated_accuracy = float(accuracy) if count else None
        row.damaged = is_damaged(row, row.estimated_accuracy, count, len(rows))
