"""Propagate values over a nearest-neighbour graph."""

import numpy as np
from scipy import sparse

from ferryman.stats.neighbours import nearest

NEIGHBOURS = 10


class NeighbourGraph:
    """Joins each point to its nearest ones, and them to it. Small sets get fewer links."""

    def __init__(self, points: np.ndarray, n_classes: int) -> None:
        n = len(points)
        self.links = min(NEIGHBOURS, n // (3 * n_classes))
        self._walk = sparse.identity(n, format="csr")
        if self.links:
            found = nearest(points, points, self.links, skip_own=True)[1].ravel()
            starts = np.repeat(np.arange(n), self.links)
            edges = sparse.csr_array((np.ones(len(found)), (starts, found)), (n, n))
            edges = edges + edges.T
            self._walk = sparse.diags_array(1 / edges.sum(axis=1)) @ edges

    def smoothed(self, values: np.ndarray, propagation: float, hops: int = 3) -> np.ndarray:
        result = values
        for _ in range(hops):
            result = (1 - propagation) * values + propagation * (self._walk @ result)
        return result
