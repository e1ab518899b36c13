"""How good the classifier is, by the held-out labels, and what more labels would bring."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ferryman.core.groups import Grouping, Groups, usable_codes
from ferryman.labelling.active.held_out import HeldOutScorer
from ferryman.labelling.active.pool import Pool, PoolClassifier
from ferryman.stats.duplicates import originals_in
from ferryman.stats.intervals import Proportion

FEWEST_HELD_OUT = 5
MORE = 50
_TRAINING = 0.75  # The fraction of further labels that is not held out.
_GAIN_PER_CHANGE, _GAIN_DOUBT = 0.18, (0.04, 0.5)


@dataclass(frozen=True)
class Measured:
    """The accuracy after so many training `labels`, with a 95% interval."""

    labels: int
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True)
class Assessment:
    """`curve` ends with the present classifier. `recall` has each class's right and held out.

    `gain` is the least and the most that `MORE` labels are likely to bring. With enough
    `groups`, each image was scored by a classifier that had no label from its group.
    """

    held_out: int
    curve: list[Measured]
    recall: dict[str, tuple[int, int]]
    gain: tuple[float, float] | None
    near_duplicates: int
    groups: Grouping | None = None

    def forecast(self) -> str:
        if self.gain is None:
            return ""
        least, most = (round(100 * each) for each in self.gain)
        if most <= 2:
            return (
                f"{MORE} more labels would probably add {max(most, 1)} point{'s' * (most > 1)} at "
                "most. This is a good time to review and finish."
            )
        size = f"{least} to {most}" if least > 0 else f"up to {most}"
        return f"{MORE} more labels would probably add {size} points."


def assess(
    scorer: HeldOutScorer,
    stages: Mapping[int, PoolClassifier],
    training: Mapping[int, str],
    held: Mapping[int, str],
    groups: Groups | None,
) -> Assessment | None:
    """`stages` are the classifiers after so many labels. All are scored on the same images."""
    if len(held) < FEWEST_HELD_OUT or not stages:
        return None
    rows, truth, curve = np.fromiter(held, int), np.array([*held.values()], object), []
    pool, codes = scorer.pool, usable_codes(groups, [*training, *held])
    for size, classifier in stages.items():
        logits = scorer.logits((*training.items(),)[:size], classifier.classes, held, codes)
        right = np.array(classifier.classes, object)[logits.argmax(axis=1)] == truth
        found = Proportion.of(right, groups=None if codes is None else codes[rows])
        curve.append(Measured(size, found.value, *found.interval()))
    hits, counts = Counter(truth[right]), Counter(truth)
    copies = originals_in(pool.embeddings[rows], pool.embeddings[[*training]]) >= 0
    recall = {name: (hits[name], count) for name, count in counts.items()}
    grouping = groups.take(np.array([*training, *held])).grouping if groups else None
    return Assessment(len(held), curve, recall, _gain(pool, stages), int(copies.sum()), grouping)


def _gain(pool: Pool, stages: Mapping[int, PoolClassifier]) -> tuple[float, float] | None:
    """A few held-out labels hardly show a slope. The number of predictions that change does."""
    n = max(stages)
    if (before := max((size for size in stages if 1.3 * size <= n), default=None)) is None:
        return None
    then, now = (stages[size].predict(pool.sampled)[0] for size in (before, n))
    rate = np.mean(then != now) / np.log(n / before)
    likely = float(_GAIN_PER_CHANGE * rate * np.log1p(_TRAINING * MORE / n))
    doubt = _GAIN_DOUBT[0] * np.sqrt(rate * MORE / n) + _GAIN_DOUBT[1] * likely
    return likely - float(doubt), likely + float(doubt)
