"""Predictions for the held-out images, from classifiers that had no label of their groups."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from ferryman.labelling.active.pool import Pool, PoolClassifier

Pairs = tuple[tuple[int, str], ...]  # Rows and their labels.
_FOLDS, _STAGES_KEPT = 6, 12


class HeldOutScorer:
    """It keeps what it has fitted, since a learning curve's early stages seldom change."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.learn = lru_cache(_STAGES_KEPT * (_FOLDS + 1))(self._fit)

    def _fit(self, pairs: Pairs) -> PoolClassifier | None:
        return self.pool.fit(dict(pairs))

    def logits(
        self, pairs: Pairs, classes: list[str], held: Mapping[int, str], groups: np.ndarray | None
    ) -> np.ndarray:
        """One column for each of the `classes`. `groups` has an entry per image of the pool."""
        rows = np.fromiter(held, int)
        logits = np.zeros((len(rows), len(classes)))
        folds = np.zeros(len(self.pool), int) if groups is None else groups % _FOLDS
        for fold in np.unique(folds[rows]):
            others = tuple(pair for pair in pairs if groups is None or folds[pair[0]] != fold)
            if found := self.learn(others):
                columns, own = [*map(classes.index, found.classes)], folds[rows] == fold
                function = found.function.among(np.array(columns), len(classes))
                logits[own] = self.pool.points[rows[own]] @ function.weights + function.offsets
        return logits
