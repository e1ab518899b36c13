"""The audited classifier's scores on one set. With many classes they would not fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import relabel
from ferryman.stats.vectors import fresh_point_factor, row_blocks, squared_distances
from ferryman.theory.side import Side


@dataclass(frozen=True)
class Answers:
    """`scores` takes rows. A class that is never predicted scores minus infinity."""

    scores: Callable[[np.ndarray], np.ndarray]
    n: int
    n_classes: int

    @classmethod
    def from_logits(cls, data: Embeddings, names: list[str]) -> "Answers":
        logits = np.asarray(data.logits)
        columns = relabel(np.arange(logits.shape[1]), data.logit_names, names)

        def scores(rows: np.ndarray) -> np.ndarray:
            placed = np.full((len(rows), len(names)), -np.inf)
            placed[:, columns] = logits[rows]
            return placed

        return cls(scores, len(data), len(names))

    @classmethod
    def from_nearest_mean(cls, source: Side, points: np.ndarray | None = None) -> "Answers":
        """Without `points` they are the source's own, each left out of its mean."""
        stretch = fresh_point_factor(source.counts)
        asked = source.points if points is None else points

        def scores(rows: np.ndarray) -> np.ndarray:
            found = -squared_distances(asked[rows].astype(float), source.means)
            if points is None:
                found[np.arange(len(rows)), source.labels[rows]] *= stretch[source.labels[rows]]
            found[:, source.counts == 0] = -np.inf
            return found

        return cls(scores, len(asked), source.n_classes)

    @property
    def predicted(self) -> np.ndarray:
        return self._best[0]

    @property
    def margins(self) -> np.ndarray:
        """How far each best score leads the next."""
        return self._best[1]

    @cached_property
    def _best(self) -> tuple[np.ndarray, np.ndarray]:
        predicted, margins = np.empty(self.n, int), np.empty(self.n)
        for block in row_blocks(self.n, max(512, self.n_classes)):
            scores = self.scores(np.arange(self.n)[block])
            predicted[block], best = scores.argmax(axis=1), scores.max(axis=1)
            scores[np.arange(len(scores)), predicted[block]] = -np.inf
            margins[block] = best - scores.max(axis=1)
        return predicted, margins
