"""Which images are most worth labelling."""

import numpy as np

from ferryman.core.sampling import sample_rows
from ferryman.stats.alignment import own_frame
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.vectors import normalised

_MOST_CANDIDATES = 10_000
_DIMENSIONS = 96
_PULL = 0.7
_NOISE = 0.25  # A label's variance, against that of a unit vector's score before any label.


def most_informative(
    embeddings: np.ndarray, labelled: np.ndarray, budget: int, seed: int
) -> np.ndarray:
    """Greedy optimal design: each pick most lowers a linear classifier's variance over all rows.

    Each point is first blended with its neighbours, since a label also speaks for those.
    """
    rng = np.random.default_rng(seed)
    waiting, done = np.flatnonzero(~labelled), np.flatnonzero(labelled)
    waiting = waiting[sample_rows(len(waiting), max(_MOST_CANDIDATES, 3 * budget), rng)]
    done = done[sample_rows(len(done), _MOST_CANDIDATES, rng)]
    units = normalised(embeddings[np.concatenate([waiting, done])]).astype(float)
    points = own_frame(units, _DIMENSIONS)(units)
    points = normalised(NeighbourGraph(points, 2).smoothed(points, _PULL))
    candidates, known = np.split(points, [len(waiting)])

    # Each row is a candidate times the weights' covariance, which every pick shrinks.
    pulls = candidates @ np.linalg.inv(known.T @ known + _NOISE * np.eye(points.shape[1]))
    reach = pulls @ (points.T @ points)
    chosen: list[int] = []
    for _ in range(budget):
        doubt = 1 + np.einsum("nd,nd->n", pulls, candidates)
        gain = np.einsum("nd,nd->n", pulls, reach) / doubt
        gain[chosen] = -np.inf
        chosen.append(best := int(gain.argmax()))
        overlap = pulls @ candidates[best] / doubt[best]
        reach -= np.outer(overlap, reach[best])
        pulls -= np.outer(overlap, pulls[best])
    return waiting[chosen]
