"""How well predicted tags agree with the checked ones, or are expected to without any."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.tags import PRESENT, UNCHECKED, Tags
from ferryman.stats.intervals import Rate


@dataclass(frozen=True)
class TagScore:
    """A tag is given above its `threshold`. A figure is None if no image can show it."""

    threshold: float
    precision: Rate | None
    recall: Rate | None
    average_precision: float | None


def tag_scores(
    probabilities: np.ndarray, thresholds: np.ndarray, truth: Tags, groups: np.ndarray | None = None
) -> dict[str, TagScore]:
    """A probability of NaN is left out, as an unchecked tag is."""
    from sklearn.metrics import average_precision_score

    def rate(outcomes: np.ndarray, rows: np.ndarray) -> Rate | None:
        return (
            Rate.of(outcomes[rows], None if groups is None else groups[rows])
            if rows.any()
            else None
        )

    found = {}
    for name, own, values, threshold in zip(
        truth.names, probabilities.T, truth.values.T, thresholds, strict=True
    ):
        checked = (values != UNCHECKED) & np.isfinite(own)
        present, given = checked & (values == PRESENT), checked & (own > threshold)
        ranked = (
            float(average_precision_score(present[checked], own[checked]))
            if present.any()
            else None
        )
        found[name] = TagScore(float(threshold), rate(present, given), rate(given, present), ranked)
    return found


def mean_average_precision(scores: dict[str, TagScore]) -> float | None:
    known = [
        each.average_precision for each in scores.values() if each.average_precision is not None
    ]
    return float(np.mean(known)) if known else None


def image_f1(given: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each image's F1 score over its checked tags. It is 1 if it rightly got none."""
    given, present = given & (values != UNCHECKED), values == PRESENT
    total = given.sum(axis=1) + present.sum(axis=1)
    return np.where(total, 2 * (given & present).sum(axis=1) / total.clip(1), 1.0)


def expected_f1(given: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """What that score would be if the probabilities were right."""
    total = given.sum(axis=1) + probabilities.sum(axis=1)
    some = 2 * (given * probabilities).sum(axis=1) / total.clip(1)
    return np.where(given.any(axis=1), some, (1 - probabilities).prod(axis=1))
