"""Where among the images there are few labels, as there are around a class that was missed.

Distances cannot show that: a new class often lies as near to the labels as a known one's edge.
"""

from collections.abc import Mapping

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.labelling.active.pool import Pool
from ferryman.stats.neighbours import nearest

_PROPAGATION, _HOPS = 0.9, 6
_SPARSE = 0.75  # Of the average density.
_MOST_LABELS = 3_000
_GROUPS, _FEWEST, _MOST, _ALIKE = 12, 4, 16, 0.5


class Coverage:
    """Each label's weight is spread over the neighbour graph. `density` is 1 on average."""

    def __init__(self, pool: Pool, weights: Mapping[int, float]) -> None:
        self._pool, mass = pool, np.zeros(len(pool.sample))
        if weights:
            some = sample_rows(len(weights), _MOST_LABELS, pool.seed)
            rows, each = np.array([*weights])[some], np.array([*weights.values()])[some]
            np.add.at(mass, nearest(pool.points[rows], pool.sampled, 1)[1][:, 0], each)
            mass /= mass.mean()
        self.density = pool.graph.smoothed(mass, _PROPAGATION, _HOPS)

    def is_sparse(self, rows: np.ndarray) -> np.ndarray:
        """For each of these rows of the pool's sample, whether it has few labels near it."""
        return self.density[np.searchsorted(self._pool.sample, rows)] < _SPARSE

    def least_covered(self, free: np.ndarray) -> list[np.ndarray]:
        """Groups of similar `free` images, from the place with the fewest labels onwards."""
        pool, found = self._pool, list[np.ndarray]()
        density, open_ = pool.graph.smoothed(self.density, 0.7), free[pool.sample]
        for centre in np.argsort(density, kind="stable"):
            if open_[centre] and len(found) < _GROUPS:
                similarity = np.where(open_, pool.smoothed @ pool.smoothed[centre], -np.inf)
                alike = np.argsort(-similarity)[: (similarity > _ALIKE).sum()]
                open_[[centre, *alike]] = False
                if len(alike) >= _FEWEST:
                    found.append(pool.sample[alike[:_MOST]])
        return found
