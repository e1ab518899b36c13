"""How good the classifier is, by the held-out labels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ferryman.core.groups import Grouping, Groups, usable_codes
from ferryman.labelling.active.held_out import Examples, HeldOutScorer
from ferryman.stats.duplicates import originals_in
from ferryman.stats.intervals import Proportion

FEWEST_HELD_OUT = 5
ENOUGH_HELD_OUT = 20  # With fewer, the counts are shown in place of a percentage.
STAGES = np.unique(np.round(5 * 1.5 ** np.arange(40))).astype(int)  # Numbers of labels.
_MOST_STAGES = 6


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

    With enough `groups`, each image was scored by a classifier that had no label from its group.
    """

    held_out: int
    right: int
    curve: list[Measured]
    recall: dict[str, tuple[int, int]]
    near_duplicates: int
    groups: Grouping | None = None


def assess(
    scorer: HeldOutScorer, examples: Examples, held: Mapping[int, str], groups: Groups | None
) -> Assessment | None:
    """The classifiers of the earlier stages are scored on the same images as the present one."""
    if len(held) < FEWEST_HELD_OUT or not scorer.learn(examples):
        return None
    rows, truth, curve = np.fromiter(held, int), np.array([*held.values()], object), []
    training, embeddings = [each.row for each in examples], scorer.pool.embeddings
    codes = usable_codes(groups, [*training, *held])
    for size in [*STAGES[len(examples) > STAGES][-_MOST_STAGES:].tolist(), len(examples)]:
        if classifier := scorer.learn(examples[:size]):
            logits = scorer.logits(examples[:size], classifier.classes, held, codes)
            right = np.array(classifier.classes, object)[logits.argmax(axis=1)] == truth
            found = Proportion.of(right, groups=None if codes is None else codes[rows])
            curve.append(Measured(size, found.value, *found.interval()))
    hits, counts = Counter(truth[right]), Counter(truth)
    copies = originals_in(embeddings[rows], embeddings[training]) >= 0
    recall = {name: (hits[name], count) for name, count in counts.items()}
    grouping = groups.take(np.array([*training, *held])).grouping if groups else None
    return Assessment(len(held), int(right.sum()), curve, recall, int(copies.sum()), grouping)
