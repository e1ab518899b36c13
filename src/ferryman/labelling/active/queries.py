"""Which images to ask about next."""

from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain

import numpy as np

from ferryman.classifiers.selection import greedy_design
from ferryman.labelling.active.assessment import ENOUGH_HELD_OUT
from ferryman.labelling.active.pool import Pool, PoolClassifier

_PLANNED = 16
_NOISE = 0.6
_FEWEST_TO_DOUBT = 10
_FIRST_CHECK = 20, 60  # Answers: a tenth of the images, within these limits.


def most_useful(
    pool: Pool, classifier: PoolClassifier | None, asked: Collection[int], free: np.ndarray
) -> list[int]:
    """Of the `free` images, those that would tell most about the uncertain ones."""
    points, doubt = pool.smoothed, np.ones(len(pool.sample), np.float32)
    if classifier and len(asked) >= _FEWEST_TO_DOUBT:
        second, first = np.partition(classifier.probabilities(pool.sampled), -2, axis=1)[:, -2:].T
        doubt = 1 - (first - second)
    known, open_ = points[np.isin(pool.sample, [*asked])], free[pool.sample]
    moments, count = (points.T * doubt) @ points, min(_PLANNED, int(open_.sum()))
    worth = np.sqrt(doubt[open_])
    chosen = greedy_design(points[open_], known, moments, count, _NOISE, lambda _: worth)
    return pool.sample[open_][chosen].tolist()


class Queue:
    """The next few images. Once one is on it, it stays, so that a page can fetch it ahead.

    The first ones all teach. Then every second is drawn from the `reserve` until there are enough
    for an accuracy, and every fourth after that.
    """

    def __init__(self, n: int, reserve: Sequence[int]) -> None:
        self._n, self._reserve, self._reserved = n, reserve, set(reserve)
        self._rows: list[int] = []
        self._since_check = 0

    def upcoming(
        self, count: int, useful: Iterable[int], is_free: Callable[[int], bool], answered: int
    ) -> list[int]:
        """`answered` counts the labels so far, and those that were given at once as one."""
        self._rows = [*filter(is_free, self._rows)]
        teaching = (row for row in chain(useful, range(self._n)) if row not in self._reserved)
        started = answered + len(self._rows) >= np.clip(self._n // 10, *_FIRST_CHECK)
        between = 1 if any(map(is_free, self._reserve[:ENOUGH_HELD_OUT])) else 3
        while len(self._rows) < count:
            due = started and self._since_check >= between
            order = chain(self._reserve if due else (), teaching, self._reserve)
            row = next((row for row in order if is_free(row) and row not in self._rows), None)
            if row is None:
                break
            self._rows.append(row)
            self._since_check = 0 if row in self._reserved else self._since_check + 1
        return self._rows[:count]
