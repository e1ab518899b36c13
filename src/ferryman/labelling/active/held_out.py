"""Predictions for the held-out images, from classifiers that had no label of their groups."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ferryman.labelling.active.pool import Pool, PoolClassifier

_FOLDS, _STAGES_KEPT = 6, 12


class Example(NamedTuple):
    """A training label. Its `weight` is below 1 if it was given to many images at once."""

    row: int
    label: str
    weight: float = 1.0


Examples = tuple[Example, ...]


class HeldOutScorer:
    """It keeps what it has fitted, since a learning curve's early stages seldom change."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.learn = lru_cache(_STAGES_KEPT * (_FOLDS + 1))(self._fit)

    def _fit(self, examples: Examples) -> PoolClassifier | None:
        given = {each.row: each.label for each in examples}
        return self.pool.fit(given, [each.weight for each in examples])

    def logits(
        self,
        examples: Examples,
        classes: list[str],
        held: Mapping[int, str],
        groups: np.ndarray | None,
    ) -> np.ndarray:
        """One column for each of the `classes`. `groups` has an entry per image of the pool."""
        rows = np.fromiter(held, int)
        logits = np.zeros((len(rows), len(classes)))
        folds = np.zeros(len(self.pool), int) if groups is None else groups % _FOLDS
        for fold in np.unique(folds[rows]):
            others = tuple(each for each in examples if groups is None or folds[each.row] != fold)
            if found := self.learn(others):
                columns, own = [*map(classes.index, found.classes)], folds[rows] == fold
                function = found.function.among(np.array(columns), len(classes))
                logits[own] = self.pool.points[rows[own]] @ function.weights + function.offsets
        return logits
