"""The active learner: from the labels so far to a classifier, its accuracy and the next images.

The held-out images are the first of one random order, which follows from the images' ids. So they
need no record, and every label file implies its own held-out sample.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import AUTO, NONE, Groups
from ferryman.core.labels import encode_labels
from ferryman.data.groups.finding import find_groups, grouped
from ferryman.labelling.active.assessment import FEWEST_HELD_OUT, Assessment, assess
from ferryman.labelling.active.held_out import HeldOutScorer
from ferryman.labelling.active.pool import Pool, PoolClassifier
from ferryman.labelling.active.queries import most_useful

_HELD_OUT_FRACTION, _MOST_HELD_OUT = 0.2, 400
_STAGES = np.unique(np.round(5 * 1.5 ** np.arange(40))).astype(int)
_MOST_STAGES = 6


def reserve_of(ids: Sequence[str], seed: int) -> list[int]:
    """The rows that are set aside to measure accuracy, in the order in which they are drawn."""
    keys = [hashlib.blake2b(ascii((seed, each)).encode(), digest_size=8).digest() for each in ids]
    count = min(_MOST_HELD_OUT, int(_HELD_OUT_FRACTION * len(ids)))
    return sorted(range(len(ids)), key=keys.__getitem__)[:count]


def drawn(labels: Collection[int], skipped: Collection[int], reserve: Sequence[int]) -> list[int]:
    """The reserve up to its first image that was never shown. Later ones are no random sample."""
    return [*takewhile(lambda row: row in labels or row in skipped, reserve)]


def split(
    labels: Mapping[int, str], skipped: Collection[int], reserve: Sequence[int]
) -> tuple[dict[int, str], dict[int, str]]:
    """The training labels and the held-out ones. Every class gets at least one for training."""
    held = {row: labels[row] for row in drawn(labels, skipped, reserve) if row in labels}
    known = {name for row, name in labels.items() if row not in held}
    for row, name in [*held.items()]:
        if name not in known:
            known.add(held.pop(row))
    return {row: name for row, name in labels.items() if row not in held}, held


@dataclass(frozen=True)
class LearnerState:
    """`passed_over` counts the skipped random images, which the accuracy does not cover."""

    training: dict[int, str]
    held: dict[int, str]
    classifier: PoolClassifier | None
    useful: list[int]
    assessment: Assessment | None
    passed_over: int
    groups: Groups | None = None


class ActiveLearner:
    def __init__(self, data: Embeddings, seed: int, groups: str = NONE) -> None:
        self._finds_groups = groups == AUTO
        self._data = data if self._finds_groups else grouped(data, groups)
        self.pool, self.reserve = Pool(data.embeddings, seed), reserve_of(data.ids, seed)
        self.scorer = HeldOutScorer(self.pool)

    def update(self, labels: Mapping[int, str], skipped: Collection[int] = ()) -> LearnerState:
        """`labels` are in the order in which they were given."""
        training, held = split(labels, skipped, self.reserve)
        pairs, n = tuple(training.items()), len(training)
        earlier = _STAGES[n > _STAGES][-_MOST_STAGES:] if len(held) >= FEWEST_HELD_OUT else ()
        stages = {int(m): found for m in (*earlier, n) if (found := self.scorer.learn(pairs[:m]))}
        free = np.ones(len(self.pool), bool)
        free[[*labels, *skipped, *self.reserve]] = False
        useful = most_useful(self.pool, stages.get(n), [*training, *skipped], free)
        groups = self._groups(labels) if len(held) >= FEWEST_HELD_OUT else None
        assessment = assess(self.scorer, stages, training, held, groups)
        passed_over = sum(row not in labels for row in drawn(labels, skipped, self.reserve))
        return LearnerState(training, held, stages.get(n), useful, assessment, passed_over, groups)

    def _groups(self, labels: Mapping[int, str]) -> Groups | None:
        """Only labels can tell a group from a class, so the choice is made again as they come."""
        if not self._finds_groups:
            return self._data.samples.groups
        codes, names = encode_labels(labels.values())
        known = np.full(len(self._data), -1)
        known[[*labels]] = codes
        return find_groups(self._data.with_labels(known, names))
