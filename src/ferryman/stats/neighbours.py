"""Nearest neighbours in blocks of bounded memory, and smoothing over their graph."""

import numpy as np
import scipy

from ferryman.stats.vectors import norms, row_blocks

_GROUP, _LARGEST_BANK = 8, 2**16
NEIGHBOURS = 10


def nearest(
    queries: np.ndarray, bank: np.ndarray, k: int, skip_own: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The distances to each query's k nearest rows of `bank`, and those rows, nearest first.

    With `skip_own`, the queries are the bank's first rows and do not find themselves.
    """
    k = min(k, len(bank) - skip_own)
    if len(bank) > _LARGEST_BANK and not skip_own:
        return _nearest_by_halves(queries, bank, k)
    distances, found = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    centre = bank.mean(axis=0)  # Rounding is relative to the norms, which centring keeps small.
    bank = bank - centre
    offsets = norms(bank) ** 2
    for block in row_blocks(len(queries), len(bank)):
        asked = queries[block] - centre
        scores = (-2 * asked) @ bank.T
        scores += offsets
        if skip_own:
            np.fill_diagonal(scores[:, block], np.inf)
        best = np.sort(_smallest(scores, k), axis=1)
        squares = np.take_along_axis(scores, best, axis=1) + norms(asked)[:, None] ** 2
        order = np.argsort(squares, axis=1, kind="stable")
        found[block] = np.take_along_axis(best, order, axis=1)
        distances[block] = np.sqrt(np.take_along_axis(squares, order, axis=1).clip(0))
    return distances, found


def _nearest_by_halves(
    queries: np.ndarray, bank: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """A large bank would be copied, and read again for every few queries."""
    half = len(bank) // 2
    first, second = nearest(queries, bank[:half], k), nearest(queries, bank[half:], k)
    distances, found = np.hstack([first[0], second[0]]), np.hstack([first[1], second[1] + half])
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, order, axis=1), np.take_along_axis(found, order, axis=1)


def _smallest(scores: np.ndarray, k: int) -> np.ndarray:
    """The columns of each row's k smallest. They lie in the k groups with the smallest minima."""
    rows, columns = scores.shape
    groups = columns // _GROUP
    if groups < 4 * k or not k:
        return np.argpartition(scores, k - 1, axis=1)[:, :k]
    minima = scores[:, : groups * _GROUP].reshape(rows, _GROUP, groups).min(axis=1)
    chosen = np.argpartition(minima, k - 1, axis=1)[:, :k]
    members = [chosen + groups * step for step in range(_GROUP)]
    candidates = np.hstack([*members, np.tile(np.arange(groups * _GROUP, columns), (rows, 1))])
    best = np.argpartition(np.take_along_axis(scores, candidates, axis=1), k - 1, axis=1)[:, :k]
    return np.take_along_axis(candidates, best, axis=1)


def vote_fractions(votes: np.ndarray, n_classes: int) -> np.ndarray:
    """Each row's fraction of votes for each class, from (N, k) labels."""
    fractions = np.zeros((len(votes), n_classes))
    for column in votes.T:
        fractions[np.arange(len(votes)), column] += 1
    return fractions / votes.shape[1]


class NeighbourGraph:
    """Joins each point to its nearest ones, and them to it. Small sets get fewer links."""

    def __init__(self, points: np.ndarray, n_classes: int) -> None:
        n = len(points)
        self.links = min(NEIGHBOURS, n // (3 * n_classes))
        self._walk = scipy.sparse.identity(n, format="csr")
        if self.links:
            found = nearest(points, points, self.links, skip_own=True)[1].ravel()
            starts = np.repeat(np.arange(n), self.links)
            edges = scipy.sparse.csr_array((np.ones(len(found)), (starts, found)), (n, n))
            edges = edges + edges.T
            self._walk = scipy.sparse.diags_array(1 / edges.sum(axis=1)) @ edges

    def smoothed(self, values: np.ndarray, propagation: float, hops: int = 3) -> np.ndarray:
        result = values
        for _ in range(hops):
            result = (1 - propagation) * values + propagation * (self._walk @ result)
        return result
