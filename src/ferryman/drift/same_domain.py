"""Accuracy on a target whose known classes look as the source's do, or would if moved back.

The source then measures it, once its classes are weighted to the target's shares. What is left in
doubt is mostly sampling error, and the share of novel images.
"""

import numpy as np
from scipy.special import expit

from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.drift.anchor import Anchor
from ferryman.drift.causes import NOTABLE_MIX
from ferryman.drift.findings import Estimate
from ferryman.drift.reading import DRAWS, NovelShare, Reading, chance_of
from ferryman.stats.contamination import SHARES
from ferryman.stats.vectors import softmax

_LEVELS = 0.5, 0.025, 0.975
_DOUBT_PER_WRONG_LABEL = 0.2
_DOUBT_IF_DISPLACED = 0.1  # Relative to the deviation of a single answer.
_NOTABLE_NOVELTY = 0.03
_NEVER_EXCLUDED = 0.01, 0.1  # Novel shares. Undoing a displacement also hides a few.


def read_same_domain(
    adapted: Adapted, points: np.ndarray, predicted: np.ndarray, anchor: Anchor, most_novel: float
) -> Reading:
    rng, displaced = np.random.default_rng(0), adapted.change is Change.DISPLACED
    classifier = adapted.classifier.with_shares(adapted.shares)
    chances = chance_of(softmax(classifier(points)), predicted)
    expected, n = float(chances.mean()), len(adapted.points)
    unfamiliar = adapted.familiarity.unfamiliar
    novel = rng.choice(SHARES, DRAWS, p=unfamiliar.posterior).clip(0, most_novel)
    # What looks like a novel part may yet be a slight shift of the whole.
    novel *= rng.random(DRAWS) > 0.4 * expit(unfamiliar.all_moved / 2)
    usual, least, most = np.quantile(novel, _LEVELS).tolist()
    share = NovelShare(usual, least, max(most, _NEVER_EXCLUDED[displaced]))

    # Novel images lower the judge's expectation too, so with them only the source can tell.
    from_source = (novel > 0) & (not displaced)
    known = np.where(from_source, anchor.accuracy - anchor.excess, expected)
    known = known * anchor.ratio if displaced else known + anchor.excess
    if anchor.suspect:
        known[::3] -= anchor.excess
    whole = (known * (1 - known)).clip(0)
    variance = anchor.error**2 + np.where(novel > 0, whole, np.mean(chances * (1 - chances))) / n
    variance += 1 / n**2 + 2 / anchor.size**2 + displaced * _DOUBT_IF_DISPLACED**2 * whole
    variance += (_DOUBT_PER_WRONG_LABEL * adapted.source.wrong_share) ** 2
    accuracy = (known + np.sqrt(variance) * rng.normal(size=DRAWS)).clip(0, 1)
    value, low, high = np.quantile((1 - novel) * accuracy, _LEVELS).tolist()
    found = {
        "class-mix": np.abs(adapted.shares - adapted.source.shares).sum() / 2 > NOTABLE_MIX,
        "novel": least >= _NOTABLE_NOVELTY or (least > 0 and usual >= 3 * _NOTABLE_NOVELTY),
        "other": displaced,
    }
    return Reading(
        Estimate(value, low, high, "label-free"),
        share,
        lambda some: softmax(classifier(some)),
        [cause for cause, present in found.items() if present],
    )
