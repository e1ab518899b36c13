"""Which images of a batch belong to no class of the reference.

A shift also lets images be told from the reference. New classes differ from that in two ways: they
are only a part of the batch, and no class claims them.
"""

from dataclasses import dataclass

import numpy as np

from ferryman.drift.reading import NovelShare
from ferryman.monitoring.gauge import Gauge
from ferryman.monitoring.movement import Movement
from ferryman.stats.contamination import contamination, weighted_ranks
from ferryman.stats.duplicates import effective_size
from ferryman.stats.novelty import remoteness, standardised, two_sample_scores
from ferryman.stats.vectors import normalised

_WEIGHT_OF_DISTANCE = 0.35
_FEWEST, _NEVER_EXCLUDED = 5, 0.1
_SHIFTED = 3.0  # Standard errors.


@dataclass(frozen=True)
class Strangers:
    """`rows` are most novel first. They are only suspected unless `share` has a value.

    `apart` are the rows of a part that stands out from the rest, be it novel or not.
    """

    share: NovelShare
    rows: np.ndarray
    apart: np.ndarray


def find_strangers(gauge: Gauge, points: np.ndarray, moved: Movement) -> Strangers:
    n, weights = len(gauge.points), (moved.shares / gauge.shares)[gauge.labels]
    pooled = np.concatenate([gauge.points, points])
    pooled = normalised(pooled - pooled.mean(axis=0))
    cosines, logits = pooled @ pooled.T, np.concatenate([gauge.held_out, gauge.judge(points)])
    told, far, unclaimed = (
        standardised(each, weights)
        for each in (
            two_sample_scores(cosines, weights),
            remoteness(cosines, n),
            logits.mean(axis=1) - logits.max(axis=1),
        )
    )
    scores = told + _WEIGHT_OF_DISTANCE * (far + unclaimed)
    ranks = weighted_ranks(scores[:n], weights, scores[n:])
    found = contamination(ranks, 1 / (1 / len(points) + 1 / effective_size(weights)))
    share, low, high = (found.quantile(level) for level in (0.5, 0.025, 0.975))
    count, (across, along, *_) = round(share * len(points)), moved.surprises
    rows = np.argsort(-scores[n:], kind="stable")[:count]
    apart = rows if found.all_moved < -2 and across > 2 else rows[:0]
    if count >= _FEWEST and across > 1:
        gap = float(unclaimed[n:][np.argsort(-told[n:])[:count]].mean())
        evidence = gap * np.sqrt(min(count, 100))
        if found.all_moved < -3 and gap > 0.4 and evidence > 3 and across > 1.5:
            return Strangers(NovelShare(share, low, high), rows, apart)
        apart_from_rest = found.all_moved < -1 and gap > 0.3 and evidence > 2.3
        # New classes resemble some known ones, and so pull the mean along their span.
        like_classes = gap > 1 or (gap > 0.3 and along > 0.6 * across)
        if apart_from_rest or (like_classes and share > 0.3 and across > _SHIFTED):
            return Strangers(NovelShare(None, 0.0, high), rows, apart)
    value = None if across > _SHIFTED else 0.0
    return Strangers(NovelShare(value, 0.0, max(high, _NEVER_EXCLUDED)), rows[:0], apart)
