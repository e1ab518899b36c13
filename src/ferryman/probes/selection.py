"""Which images are most worth labelling."""

import warnings

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from ferryman.core.sampling import sample_rows
from ferryman.stats.alignment import Frame
from ferryman.stats.graph import NeighbourGraph
from ferryman.stats.vectors import normalised, rows_by_class
from ferryman.stats.whitening import principal_axes

_MOST_CANDIDATES = 10_000
_DIMENSIONS = 64
_PULL = 0.7


def most_typical(
    embeddings: np.ndarray, labelled: np.ndarray, budget: int, seed: int
) -> np.ndarray:
    """One typical row from each of the largest clusters that hold no `labelled` row yet."""
    rng = np.random.default_rng(seed)
    waiting = np.flatnonzero(~labelled)
    waiting = waiting[sample_rows(len(waiting), max(_MOST_CANDIDATES, 3 * budget), rng)]
    done = np.flatnonzero(labelled)[sample_rows(int(labelled.sum()), _MOST_CANDIDATES // 10, rng)]
    units = normalised(embeddings[np.concatenate([waiting, done])]).astype(float)
    centre = units.mean(axis=0)
    points = Frame(centre, principal_axes(units - centre, _DIMENSIONS)).whitened(units)(units)
    smoothed = normalised(NeighbourGraph(points, 2).smoothed(points, _PULL))
    count = min(len(points), budget + len(done))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=3 if count < 200 else 1, random_state=seed).fit(smoothed)
    groups = [rows for rows in rows_by_class(clusters.labels_, count) if len(rows)]
    chosen = [
        rows[(points[rows] @ points[rows].mean(axis=0)).argmax()]
        for rows in sorted(groups, key=len, reverse=True)
        if rows.max() < len(waiting)
    ]
    # Identical images can leave fewer clusters than were asked for.
    spare = rng.permutation(np.setdiff1d(np.arange(len(waiting)), chosen))
    return waiting[np.concatenate([chosen, spare]).astype(int)[:budget]]
