"""Accuracy on a target whose known classes look as the source's do, or would if moved back.

The source then measures it, once its classes are weighted to the target's shares. What is left in
doubt is sampling error, and the share of novel images.
"""

from dataclasses import dataclass

import numpy as np

from ferryman.adaptation.unsupervised import Adapted, Change
from ferryman.shift.findings import Estimate
from ferryman.shift.reading import DRAWS, NovelShare, Reading, chance_of
from ferryman.stats.contamination import SHARES, weighted_ranks
from ferryman.stats.duplicates import effective_size
from ferryman.stats.vectors import softmax

_TAIL = 0.025
_SIGNIFICANT = 3.0  # Standard errors.
_DOUBT_PER_WRONG_LABEL = 0.2
_NOTABLE_NOVELTY, _NOTABLE_MIX = 0.03, 0.15
_NEVER_EXCLUDED = 0.01, 0.1  # Novel shares. Undoing a displacement also hides a few.
NEARLY_PERFECT = 0.995


@dataclass(frozen=True)
class Outcomes:
    """The audited classifier on some rows: its classes among the source's, and its margins."""

    rows: np.ndarray
    predicted: np.ndarray
    margins: np.ndarray


@dataclass(frozen=True)
class _Anchor:
    """On the source: the accuracy, how far it exceeds what the judge expects, and that's error."""

    accuracy: float
    excess: float
    error: float
    size: float
    memorised: bool = False


def read_same_domain(
    adapted: Adapted,
    points: np.ndarray,
    on_target: Outcomes,
    on_source: Outcomes | None,
    fair: bool,
    most_novel: float,
) -> Reading:
    """`fair` tells whether the classifier is known not to have seen the source's images."""
    source, rng = adapted.source, np.random.default_rng(0)
    classifier = adapted.classifier.with_shares(adapted.shares)
    chances = chance_of(softmax(classifier(points)), on_target.predicted)
    expected, n = float(chances.mean()), len(adapted.points)
    novel = rng.choice(SHARES, DRAWS, p=adapted.familiarity.unfamiliar.posterior)
    novel = novel.clip(0, most_novel)
    usual, least, most = np.quantile(novel, [0.5, _TAIL, 1 - _TAIL]).tolist()
    displaced = adapted.change is Change.DISPLACED
    share = NovelShare(usual, least, max(most, _NEVER_EXCLUDED[displaced]))
    anchor = _anchor(adapted, on_source, on_target, expected)

    warnings, excess = [], np.full(DRAWS, anchor.excess)
    seen_before = not fair and anchor.excess > _SIGNIFICANT * anchor.error
    certain = seen_before and (anchor.accuracy > NEARLY_PERFECT or anchor.memorised)
    if certain:
        # Its answers there are then the labels, and say nothing of how it errs.
        anchor = _anchor(adapted, None, on_target, expected)
        excess[:] = 0
        warnings.append(
            "The classifier seems to have been trained on the source's images, since it does far "
            "better on those than on these, which are alike. Its accuracy there is not used."
        )
    elif seen_before:
        excess[::2] = 0
        warnings.append(
            "The classifier does better on the source than its features explain. It may have "
            "been trained on those images, so the range is wider."
        )
    # Novel images lower the judge's expectation too, so with them only the source can tell.
    known = np.where(novel > 0, anchor.accuracy - anchor.excess, expected) + excess
    scatter = np.where(
        novel > 0, anchor.accuracy * (1 - anchor.accuracy), np.mean(chances * (1 - chances))
    )
    variance = anchor.error**2 + scatter / n + 1 / n**2 + 2 / anchor.size**2
    variance += (_DOUBT_PER_WRONG_LABEL * source.wrong_share) ** 2
    accuracy = (known + np.sqrt(variance) * rng.normal(size=DRAWS)).clip(0, 1)
    value, low, high = np.quantile((1 - novel) * accuracy, [0.5, _TAIL, 1 - _TAIL]).tolist()
    moved = np.abs(adapted.shares - source.shares).sum() / 2
    found = {
        "class-mix": moved > _NOTABLE_MIX,
        "novel": share.low >= _NOTABLE_NOVELTY,
        "other": displaced,
    }
    return Reading(
        Estimate(value, low, high, "label-free"),
        share,
        lambda some: softmax(classifier(some)),
        [cause for cause, present in found.items() if present],
        warnings,
        float(np.median(accuracy)) if certain else None,
    )


def _anchor(
    adapted: Adapted, outcomes: Outcomes | None, on_target: Outcomes, expected: float
) -> _Anchor:
    """Without `outcomes`, the judge's own record tells how far it can be trusted."""
    source = adapted.source
    rows = np.arange(len(source.rows)) if outcomes is None else outcomes.rows
    probabilities = softmax(source.held_out[rows] + np.log(adapted.shares).astype(np.float32))
    predicted = probabilities.argmax(axis=1) if outcomes is None else outcomes.predicted
    truth = source.true_classes()[rows] * (adapted.shares / source.shares).astype(np.float32)
    weights = truth.sum(axis=1, dtype=float)
    correct = chance_of(truth, predicted) / weights
    surprise, size = correct - chance_of(probabilities, predicted), effective_size(weights)
    excess = float(np.average(surprise, weights=weights))
    error = float(np.sqrt(np.average((surprise - excess) ** 2, weights=weights) / size))
    if outcomes is None:
        return _Anchor(expected, 0.0, float(np.hypot(error, max(0.015, abs(excess)))), size)
    ranks = weighted_ranks(outcomes.margins, weights, on_target.margins)
    less_sure = (0.5 - ranks.mean()) / np.sqrt((1 / len(adapted.points) + 1 / size) / 12)
    accuracy = float(np.average(correct, weights=weights))
    return _Anchor(accuracy, excess, error, size, bool(less_sure > _SIGNIFICANT))
