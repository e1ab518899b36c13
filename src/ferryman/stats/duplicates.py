"""Near duplicates, such as a video's frames, which count as one image wherever chance is judged.

Two points are near duplicates if they are much closer than distinct images of their kind. That
usual distance is measured among a point's neighbours. For holding images out, it is also measured
within the classes, which tells a long burst of frames from a tight class. That joins a few distinct
images too, which is harmless in a fold but would mislead in a list that a person acts on.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised, norms, row_blocks, rows_by_class
from ferryman.stats.whitening import principal_axes, whitening_projection

MOSTLY_DISTINCT = 0.9  # With this fraction of distinct images, the duplicates do no harm.
_CLASS_RATIO, _LOCAL_RATIO = 0.25, 0.45  # Of the usual distance in a class, and among neighbours.
_SMALLEST_CLASS_RATIO = 1e-4
_ROUNDING = 2e-3  # Between unit vectors.
_FALSE_POSITIVE_RATE = 0.005
_SHORTEST_BURST, _LONGEST_BURST = 3, 40
_FEWEST_NEIGHBOURS = 12
_MOST_SAMPLED, _LARGEST_CELL = 2_000, 15_000
_MOST_OF_A_CLASS = 0.7
# Between views of one object: their largest distance, relative to that of the neighbour with this
# rank, and how many images would have such a neighbour by chance.
_VIEW_RATIO, _VIEW_RANK, _VIEWS_BY_CHANCE = 0.72, 20, 0.2
_FEWEST_IN_A_CLASS, _LEAST_WITH_A_VIEW = 10, 0.45
_MOST_VIEWS, _WIDER_FOR_LINKS, _NEAREST_RATIO = 8, 1.05, 0.85


def duplicate_radius(points: np.ndarray, labels: np.ndarray) -> float:
    """The distance within which any two points are near duplicates, judging by the classes."""
    order = np.random.default_rng(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    pairs = np.flatnonzero(labels[order[1:]] == labels[order[:-1]])
    if not len(pairs):
        return 0.0
    # A high quantile, since many such pairs may be duplicates themselves.
    usual = float(np.quantile(norms(points[order[pairs]] - points[order[pairs + 1]]), 0.75))
    radius, some = _CLASS_RATIO * usual, order[:_MOST_SAMPLED]
    neighbours = nearest(points[some], points[some], _FEWEST_NEIGHBOURS, skip_own=True)
    while radius > _SMALLEST_CLASS_RATIO * usual and _is_too_wide(
        radius, labels[some], *neighbours
    ):
        radius /= 2
    return radius


def linked_groups(points: np.ndarray, radius: float) -> np.ndarray:
    """For each row, the first row that a chain of near duplicates leads to."""
    groups = np.arange(len(points))
    for rows in _cells(points, groups.copy()) if len(points) > 1 else ():
        cell = points[rows]
        groups[rows] = rows[_components(*_near_duplicates(cell, cell, radius, skip_own=True))]
    return groups


def duplicate_groups(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """As `linked_groups`, within each class."""
    radius, groups = duplicate_radius(points, labels), np.arange(len(labels))
    for rows in rows_by_class(labels, labels.max() + 1):
        groups[rows] = rows[linked_groups(points[rows], radius)]
    return groups


def similar_groups(points: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """As `duplicate_groups`, for views of one object that differ more, as in their exposure.

    It is None unless about half of the images have such a view, since some do by chance.
    """
    classes = [rows for rows in rows_by_class(labels, labels.max() + 1) if len(rows)]
    classes = [rows for rows in classes if len(rows) >= _FEWEST_IN_A_CLASS]
    if not classes:
        return None
    # Whitening scales down exposure and colour, in which all images vary.
    units = normalised(points)
    some = units[:: 1 + len(units) // _MOST_SAMPLED]
    units = whitening_projection(some, min(128, max(8, len(some) // 4)), 0.3)(units)
    cells = [cell for rows in classes for cell in _cells(units, rows)]
    ranks = [min(_VIEW_RANK, 3 * len(cell) // 5) for cell in cells]
    tried = [
        nearest(
            units[cell[: 1 + _MOST_SAMPLED * len(cell) // len(units)]], units[cell], 2 * rank, True
        )[0].clip(1e-6)
        for cell, rank in zip(cells, ranks, strict=True)
    ]
    steps = [
        _log_steps(each)[:, rank - 1 :].ravel() for each, rank in zip(tried, ranks, strict=True)
    ]
    inverse_dimension = np.median(np.concatenate(steps)) / np.log(2)
    ratios = [min(_VIEW_RATIO, (_VIEWS_BY_CHANCE / rank) ** inverse_dimension) for rank in ranks]
    has_view = [
        d[:, 0] < ratio * d[:, rank - 1]
        for d, ratio, rank in zip(tried, ratios, ranks, strict=True)
    ]
    if np.concatenate(has_view).mean() < _LEAST_WITH_A_VIEW:
        return None
    groups = np.arange(len(points))
    for cell, ratio, rank in zip(cells, ratios, ranks, strict=True):
        distances, found = nearest(units[cell], units[cell], rank, skip_own=True)
        reach, found = _WIDER_FOR_LINKS * ratio * distances[:, -1], found[:, :_MOST_VIEWS]
        linked = distances[:, :_MOST_VIEWS] < np.sqrt(reach[:, None] * reach[found])
        # Joining two objects does less harm than parting one.
        linked[:, 0] |= distances[:, 0] < _NEAREST_RATIO * distances[:, -1]
        groups[cell] = cell[_components(linked, found)]
    return groups


def near_duplicate_groups(points: np.ndarray) -> list[np.ndarray]:
    """The rows of each group of two or more, whatever their classes. The largest comes first."""
    groups = linked_groups(normalised(points), _ROUNDING)
    found = (rows for rows in rows_by_class(groups, len(points)) if len(rows) > 1)
    return sorted(found, key=len, reverse=True)


def originals_in(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each point, the row of its near duplicate among the `others`, or -1."""
    linked, found = _near_duplicates(normalised(points), normalised(others), _ROUNDING)
    return np.where(linked[:, 0], found[:, 0], -1)


def all_alike(points: np.ndarray, radius: float) -> bool:
    """Whether every point is a near duplicate of the typical one."""
    centre = np.median(points[:1000], axis=0)
    return all(norms(points[block] - centre).max() <= radius for block in row_blocks(*points.shape))


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted draws would give a mean as precise."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _near_duplicates(
    points: np.ndarray, bank: np.ndarray, radius: float, skip_own: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Which of each point's nearest neighbours in `bank` are near duplicates, and their rows."""
    burst = int(np.clip(len(bank) // 20, _SHORTEST_BURST, _LONGEST_BURST))
    distances, found = nearest(points, bank, max(_FEWEST_NEIGHBOURS, 2 * burst), skip_own)
    linked = distances < radius
    if len(points) and distances.shape[1] >= _FEWEST_NEIGHBOURS:
        ratio = _local_ratio(distances[:, : 2 * burst].clip(max(radius, 1e-30)), burst)
        linked |= distances < ratio * distances[:, burst - 1 : burst]
    return linked, found


def _local_ratio(distances: np.ndarray, rank: int) -> float:
    """How much nearer than neighbour `rank` a near duplicate lies.

    In m intrinsic dimensions, chance puts a neighbour within a ratio r about rank * r**m of the
    time. The step from neighbour j to the next, in log distance, is exponential with mean 1 / jm.
    """
    steps = _log_steps(distances)
    close, beyond = steps[:, 1 : 3 + rank // 8], steps[:, rank - 1 :]
    # Beyond any burst, unless the far shorter steps close by show that a class ends there.
    inverse_dimension = min(np.median(beyond), 2 * np.median(close)) / np.log(2)
    return min(_LOCAL_RATIO, float((_FALSE_POSITIVE_RATE / rank) ** inverse_dimension))


def _log_steps(distances: np.ndarray) -> np.ndarray:
    return np.diff(np.log(distances), axis=1) * np.arange(1, distances.shape[1])


def _is_too_wide(
    radius: float, labels: np.ndarray, distances: np.ndarray, found: np.ndarray
) -> bool:
    """Whether the radius joins distinct images, as it does for features that vary in few ways.

    Real groups of duplicates have empty space around them, and do not take in most of their class.
    """
    groups = _components(distances < radius, found)
    if (count := len(np.unique(groups))) >= MOSTLY_DISTINCT * len(labels):
        return False
    whole_class = np.bincount(groups)[groups] > _MOST_OF_A_CLASS * np.bincount(labels)[labels]
    wider = len(np.unique(_components(distances < 2 * radius, found)))
    return bool(whole_class.mean() > 0.5 or wider < _MOST_OF_A_CLASS * count)


def _cells(points: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a large set where it varies most, which keeps the search linear and parts few pairs."""
    if len(rows) <= _LARGEST_CELL:
        yield rows
        return
    some = points[rows[:: len(rows) // _MOST_SAMPLED]]
    along = (points @ principal_axes(some - some.mean(axis=0), 1)[:, 0])[rows]
    for half in np.array_split(rows[np.argsort(along)], 2):
        yield from _cells(points, np.sort(half))


def _components(linked: np.ndarray, found: np.ndarray) -> np.ndarray:
    n, (starts, links) = len(found), np.nonzero(linked)
    graph = scipy.sparse.coo_array((np.ones(len(starts)), (starts, found[starts, links])), (n, n))
    components = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
