"""Near duplicates, such as a video's frames, which count as one image wherever chance is judged."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised, norms, row_blocks, rows_by_class
from ferryman.stats.whitening import principal_axes

MOSTLY_DISTINCT = 0.9  # With this share of distinct images, the duplicates do no harm.
_NEAR = 0.25  # Of the distance between two unrelated images of one class.
_LEAST = 1e-4
_MOST = 0.7
_MOST_TRIED = 2_000
_LINKS = 12
_LARGEST_CELL = 15_000
_LONGEST_BURST, _COPY, _ROUNDING = 40, 0.45, 2e-3
_BY_CHANCE = 0.005  # The share of distinct images that may pass for copies.


def duplicate_radius(points: np.ndarray, labels: np.ndarray) -> float:
    """The distance within which two points are near duplicates."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    pairs = np.flatnonzero(labels[order[1:]] == labels[order[:-1]])
    if not len(pairs):
        return 0.0
    # A high quantile, since many such pairs may be duplicates themselves.
    apart = np.quantile(norms(points[order[pairs]] - points[order[pairs + 1]]), 0.75)
    radius, some = _NEAR * float(apart), order[:_MOST_TRIED]
    while radius > _LEAST * apart and _cuts_a_continuum(points[some], labels[some], radius):
        radius /= 2
    return radius


def _cuts_a_continuum(points: np.ndarray, labels: np.ndarray, radius: float) -> bool:
    """Features that vary in few ways bring distinct images near by chance.

    Real groups of duplicates have empty space around them, and do not swallow their class.
    """
    groups = linked_groups(points, radius)
    if (count := len(np.unique(groups))) >= MOSTLY_DISTINCT * len(points):
        return False
    swallowed = np.bincount(groups)[groups] > _MOST * np.bincount(labels)[labels]
    wider = len(np.unique(linked_groups(points, 2 * radius)))
    return bool(swallowed.mean() > 0.5 or wider < _MOST * count)


def linked_groups(points: np.ndarray, radius: float) -> np.ndarray:
    """For each row, the first row that a chain of steps shorter than `radius` leads to."""
    n = len(points)
    if n < 2:
        return np.arange(n)
    distances, found = nearest(points, points, _LINKS, skip_own=True)
    return _components(distances < radius, found)


def duplicate_groups(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As `linked_groups`, within each class."""
    radius, groups = duplicate_radius(points, labels), np.arange(len(labels))
    for rows in rows_by_class(labels, labels.max() + 1):
        groups[rows] = rows[linked_groups(points[rows], radius)]
    return groups


def all_alike(points: np.ndarray, radius: float) -> bool:
    """Whether every point is a near duplicate of the typical one."""
    centre = np.median(points[:1000], axis=0)
    return all(norms(points[block] - centre).max() <= radius for block in row_blocks(*points.shape))


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted draws would give a mean as precise."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def near_duplicates_in(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which of the points have a near duplicate among the `others`. This needs no labels."""
    return _copies(normalised(points), normalised(others), skip_own=False)[0][:, 0]


def near_duplicate_groups(points: np.ndarray) -> list[np.ndarray]:
    """The rows of each group of two or more, the largest first."""
    if len(points) < 2:
        return []
    points, groups = normalised(points), np.arange(len(points))
    for rows in _cells(points, np.arange(len(points))):
        cell = points[rows]
        groups[rows] = rows[_components(*_copies(cell, cell, skip_own=True))]
    found = (rows for rows in rows_by_class(groups, len(points)) if len(rows) > 1)
    return sorted(found, key=len, reverse=True)


def _cells(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a large set where it varies most, which keeps the search linear and parts few pairs."""
    if len(rows) <= _LARGEST_CELL:
        yield rows
        return
    some = points[rows[:: len(rows) // _MOST_TRIED]]
    along = (points @ principal_axes(some - some.mean(axis=0), 1)[:, 0])[rows]
    for half in np.array_split(rows[np.argsort(along)], 2):
        yield from _cells(points, np.sort(half))


def _copies(points: np.ndarray, bank: np.ndarray, skip_own: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which of each point's neighbours lie far nearer than those beyond a burst, and their rows.

    The scale is local, so a class whose images all look much alike is no group of duplicates.
    """
    count = int(np.clip(len(bank) // 20, 3, _LONGEST_BURST))
    distances, found = nearest(points, bank, 2 * count, skip_own)
    near = distances[:, :count]
    limit = _copy_ratio(distances, count) * near[:, -1:]
    return near <= np.maximum(limit, _ROUNDING), found[:, :count]


def _copy_ratio(distances: np.ndarray, rank: int) -> float:
    """How much nearer than neighbour `rank` a copy lies.

    In m intrinsic dimensions, chance puts a neighbour within a ratio r about rank * r**m of the
    time. The step from neighbour j to the next, in log distance, is exponential with mean 1 / jm.
    """
    steps = np.diff(np.log(np.maximum(distances, _ROUNDING)), axis=1)
    steps *= np.arange(1, distances.shape[1])
    close, beyond = steps[:, 1 : 3 + rank // 8], steps[:, rank - 1 :]
    if not beyond.size:
        return _COPY
    # Beyond any burst, unless the far shorter steps close by show that a class ends there.
    inverse_dimension = min(np.median(beyond), 2 * np.median(close)) / np.log(2)
    return min(_COPY, float((_BY_CHANCE / rank) ** inverse_dimension))


def _components(linked: np.ndarray, found: np.ndarray) -> np.ndarray:
    n, (starts, links) = len(found), np.nonzero(linked)
    graph = sparse.coo_array((np.ones(len(starts)), (starts, found[starts, links])), (n, n))
    components = connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
