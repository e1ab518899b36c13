"""The active learner: from the labels so far to a classifier, its accuracy and the next images."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import AUTO, NONE, Groups
from ferryman.core.labels import encode_labels
from ferryman.data.groups.finding import find_groups, grouped
from ferryman.labelling.active.assessment import (
    ENOUGH_HELD_OUT,
    FEWEST_HELD_OUT,
    Assessment,
    assess,
)
from ferryman.labelling.active.held_out import Example, Examples, HeldOutScorer
from ferryman.labelling.active.pool import Pool, PoolClassifier
from ferryman.labelling.active.queries import most_useful
from ferryman.labelling.active.stopping import Advice, StoppingRule, expected_gain

_HELD_OUT_FRACTION, _MOST_HELD_OUT = 0.2, 400
_BATCH_WEIGHT = 3.0  # Images that were labelled at once are alike, and teach as much as this many.


def reserve_of(ids: Sequence[str], seed: int) -> list[int]:
    """The rows that are set aside to measure accuracy, in the order in which they are drawn."""
    keys = [hashlib.blake2b(ascii((seed, each)).encode(), digest_size=8).digest() for each in ids]
    count = min(_MOST_HELD_OUT, int(_HELD_OUT_FRACTION * len(ids)))
    return sorted(range(len(ids)), key=keys.__getitem__)[:count]


@dataclass(frozen=True)
class Answers:
    """What the person has said so far. `labels` are in the order in which they were given.

    `drawn` are the random images that were shown. `batches` has the images that were labelled with
    suggestions in view, each with a number that those of one action share.
    """

    labels: Mapping[int, str]
    skipped: Collection[int] = ()
    drawn: Collection[int] = ()
    batches: Mapping[int, int] | None = None

    def random_sample(self, reserve: Sequence[int]) -> set[int]:
        """It extends up to the reserve's first image that was never shown, and never shrinks."""
        shown = {*self.drawn, *self.skipped}
        return {*self.drawn, *takewhile(lambda row: row in shown or row in self.labels, reserve)}

    @property
    def actions(self) -> int:
        """The number of labels, with those that were given at once counted as one."""
        batches = self.batches or {}
        return len(self.labels) - len(batches) + len({*batches.values()})

    def unanswered(self, n: int) -> np.ndarray:
        mask = np.ones(n, bool)
        mask[[*self.labels, *self.skipped]] = False
        return mask

    def split(self, reserve: Sequence[int]) -> tuple[Examples, dict[int, str]]:
        """The training labels and the held-out ones. Every class gets at least one for training."""
        sample, batches = self.random_sample(reserve), self.batches or {}
        held = {row: name for row, name in self.labels.items() if row in sample}
        known = {name for row, name in self.labels.items() if row not in held}
        for row, name in [*held.items()]:
            if name not in known:
                known.add(held.pop(row))
        sizes = Counter(batches.values())
        weights = {row: min(1.0, _BATCH_WEIGHT / sizes[batch]) for row, batch in batches.items()}
        training = ((row, name) for row, name in self.labels.items() if row not in held)
        return tuple(Example(row, name, weights.get(row, 1.0)) for row, name in training), held


@dataclass(frozen=True)
class LearnerState:
    """`passed_over` counts the skipped random images, which the accuracy does not cover.

    `to_measure` more random images are needed before an accuracy is worth showing.
    """

    examples: Examples
    held: dict[int, str]
    classifier: PoolClassifier | None
    useful: list[int]
    assessment: Assessment | None
    advice: Advice
    passed_over: int
    to_measure: int
    groups: Groups | None = None

    @property
    def training(self) -> dict[int, str]:
        return {each.row: each.label for each in self.examples}

    @property
    def weights(self) -> dict[int, float]:
        """Of every label, held out or not."""
        return {each.row: each.weight for each in self.examples} | dict.fromkeys(self.held, 1.0)


class ActiveLearner:
    def __init__(
        self, data: Embeddings, seed: int, groups: str = NONE, reserve: list[int] | None = None
    ) -> None:
        self._finds_groups = groups == AUTO
        self._data = data if self._finds_groups else grouped(data, groups)
        self.pool = Pool(data.embeddings, seed)
        self.reserve = reserve_of(data.ids, seed) if reserve is None else reserve
        self.scorer, self._stopping = HeldOutScorer(self.pool), StoppingRule()

    def free(self, answers: Answers, among: np.ndarray | bool = True) -> np.ndarray:
        """Which images may be asked about for training, `among` those of a mask."""
        free = answers.unanswered(len(self.pool)) & among
        free[self.reserve] = False
        return free

    def update(self, answers: Answers, among: np.ndarray | bool = True) -> LearnerState:
        labels, (examples, held) = answers.labels, answers.split(self.reserve)
        classifier, left = self.scorer.learn(examples), answers.unanswered(len(self.pool))
        to_measure = max(0, ENOUGH_HELD_OUT - len(held))
        asked = [*(each.row for each in examples), *answers.skipped]
        useful = most_useful(self.pool, classifier, asked, self.free(answers, among))
        groups = self.groups_of(labels) if len(held) >= FEWEST_HELD_OUT else None
        gain = expected_gain(self.scorer, examples)
        possible = min(to_measure, int(left[self.reserve].sum()))
        advice = self._stopping.advise(gain, {*labels.values()}, possible, int(left.sum()))
        passed_over = len(answers.random_sample(self.reserve) & {*answers.skipped} - labels.keys())
        assessment = assess(self.scorer, examples, held, groups)
        return LearnerState(
            examples, held, classifier, useful, assessment, advice, passed_over, to_measure, groups
        )

    def groups_of(self, labels: Mapping[int, str]) -> Groups | None:
        """Only labels can tell a group from a class, so the choice is made again as they come."""
        if not self._finds_groups:
            return self._data.samples.groups
        codes, names = encode_labels(labels.values())
        known = np.full(len(self._data), -1)
        known[[*labels]] = codes
        return find_groups(self._data.with_labels(known, names))
