"""Choose places on scenes, and read their features from a bounded number of windows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.pixels import PixelSpace
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import progress
from ferryman.core.samples import sample_rows
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.models.maps.features import SceneFeatures
from ferryman.stats.dependence import renumbered
from ferryman.stats.vectors import rows_by_class

_MOST_SCENES, _OVERVIEW, _DRAWS = 96, 1_024, 200_000


@dataclass(frozen=True)
class Sample:
    """Points that have data, with the network's patches and the colour statistics there."""

    points: Points
    patches: np.ndarray
    statistics: np.ndarray


def random_points(
    scenes: Scenes, features: Sequence[SceneFeatures], n: int, most_windows: int, seed: int
) -> Points:
    """A random sample of the places with data. If there are many windows, it is of a few."""
    rng = np.random.default_rng(seed)
    numbers = sample_rows(len(scenes), _MOST_SCENES, rng)
    areas = np.array([np.prod(scenes[each].size) * features[each].zoom ** 2 for each in numbers])
    parts = []
    for number, count in zip(numbers, rng.multinomial(_DRAWS, areas / areas.sum()), strict=True):
        places, known = rng.random((count, 2)), scenes[number].overview(_OVERVIEW).known
        x, y = (places * known.shape[::-1]).astype(int).T
        pixels = np.floor(places[known[y, x]] * scenes[number].size)
        parts.append(np.column_stack([np.full(len(pixels), number), pixels + 0.5]))
    if not len(drawn := np.unique(np.concatenate(parts), axis=0)):
        raise FerrymanError(f"{scenes.name} holds only blank glass or no data. Check the scenes.")
    points = in_few_windows(Points.of(drawn[:, 0], drawn[:, 1:]), features, most_windows, rng)
    return points.take(sample_rows(len(points), n, rng))


def in_few_windows(
    points: Points, features: Sequence[SceneFeatures], most: int, rng: np.random.Generator
) -> Points:
    """The points of randomly chosen windows, among which every class has a few."""
    windows = _windows(points, features)
    if windows.max(initial=0) < most:
        return points
    order = rng.permutation(windows.max() + 1)
    first = (
        order[np.isin(order, windows[points.labels == c])][:3]
        for c in range(len(points.class_names))
    )
    return points.take(np.isin(windows, np.concatenate([order[:most], *first])))


def _windows(points: Points, features: Sequence[SceneFeatures]) -> np.ndarray:
    """A number for each point's window, in the order in which files are quickest to read."""
    keys = np.zeros(len(points), np.int64)
    for number, rows in enumerate(rows_by_class(points.scenes, len(features))):
        columns, lines = features[number].windows_of(points.places[rows]).T
        keys[rows] = (number * 2**20 + lines) * 2**20 + columns
    return renumbered(keys)


def sample_of(
    points: Points, features: Sequence[SceneFeatures], title: str | None = "Embedding"
) -> tuple[Sample, np.ndarray]:
    """The sample, and the rows of `points` that it has."""
    windows, found = _windows(points, features), []
    members = rows_by_class(windows, windows.max() + 1)
    with progress(title, len(members)) as report:
        for done, rows in enumerate(members, 1):
            found.append(features[points.scenes[rows[0]]].at(points.places[rows]))
            report(done)
    order = np.argsort(np.concatenate(members))
    patches, statistics, known = (np.concatenate(each)[order] for each in zip(*found, strict=True))
    return Sample(points.take(known), patches[known], statistics[known]), np.flatnonzero(known)


def features_of(sample: Sample, space: PixelSpace) -> np.ndarray:
    """The sample's patches must already be projected."""
    return np.hstack([sample.patches, space.colours(sample.statistics)])
