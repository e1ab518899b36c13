"""All that follows from the labels so far."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.labelling.active.assessment import FEWEST_HELD_OUT, Assessment, assess
from ferryman.labelling.active.held_out import drawn, reserve_of, split
from ferryman.labelling.active.learner import Learnt, learn
from ferryman.labelling.active.queries import most_useful
from ferryman.labelling.active.space import Space

_STAGES = np.unique(np.round(5 * 1.5 ** np.arange(40))).astype(int)
_MOST_STAGES = 6


@dataclass(frozen=True)
class Lesson:
    """`passed_over` counts the random images that were skipped, of which accuracy knows nothing."""

    taught: dict[int, str]
    held: dict[int, str]
    learnt: Learnt | None
    useful: list[int]
    assessment: Assessment | None
    passed_over: int


class Course:
    def __init__(self, heap: Embeddings, seed: int) -> None:
        self.space, self.reserve = Space(heap.embeddings, seed), reserve_of(heap.ids, seed)
        # The learning curve's earlier stages seldom change.
        self._learn = lru_cache(2 * _MOST_STAGES)(lambda pairs: learn(self.space, dict(pairs)))

    def lesson(self, labels: Mapping[int, str], skipped: Collection[int] = ()) -> Lesson:
        """`labels` are in the order in which they were given."""
        taught, held = split(labels, skipped, self.reserve)
        pairs, n = tuple(taught.items()), len(taught)
        earlier = _STAGES[n > _STAGES][-_MOST_STAGES:] if len(held) >= FEWEST_HELD_OUT else ()
        stages = {int(m): found for m in (*earlier, n) if (found := self._learn(pairs[:m]))}
        free = np.ones(len(self.space), bool)
        free[[*labels, *skipped, *self.reserve]] = False
        useful = most_useful(self.space, stages.get(n), [*taught, *skipped], free)
        assessment = assess(self.space, stages, taught, held)
        passed_over = sum(row not in labels for row in drawn(labels, skipped, self.reserve))
        return Lesson(taught, held, stages.get(n), useful, assessment, passed_over)
