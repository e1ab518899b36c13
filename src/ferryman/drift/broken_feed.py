"""Find frames that show nothing, or the same thing again and again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.samples import sample_rows
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.image_statistics import ImageStatistics, Statistic, grey_levels
from ferryman.stats.transport import euclidean_cost

_MOST_COMPARED = 1_500
_FEWEST, _FRACTION, _ENOUGH = 5, 0.1, 30  # A run is a tenth of the images, within these counts.
_EXACT = 0.02  # Of the radius of near duplicates.
_STEADY = [Statistic.BRIGHTNESS, Statistic.CONTRAST, Statistic.RED, Statistic.BLUE, Statistic.EDGES]
_SAME_LOOK, _SAME_FRAME = 0.04, 0.1  # The second is a fraction of the usual distance.
_BLACK, _WHITE, _FLAT = 8, 250, 4  # Grey levels.
_Statistics = tuple[ImageStatistics, ImageStatistics] | None


@dataclass(frozen=True)
class BrokenFrames:
    rows: np.ndarray
    explanations: list[Explanation]

    @property
    def fraction(self) -> float:
        return max((each.share or 0.0 for each in self.explanations), default=0.0)


def broken_frames(
    source: SourceModel,
    points: np.ndarray,
    ids: Sequence[str],
    statistics: _Statistics,
) -> BrokenFrames:
    """The blank and frozen frames. `statistics` are the source's and the target's, if known."""
    return _broken(partial(_frozen, source), points, ids, statistics)


@dataclass(frozen=True)
class Spacing:
    """For a source without classes: the `usual` distance between two of its images.

    Up to the fraction `repeated` of them show one frame.
    """

    usual: float
    repeated: float = 0.0

    @classmethod
    def of(cls, points: np.ndarray) -> "Spacing":
        some = points[sample_rows(len(points), _MOST_COMPARED, 0)]
        usual = float(np.median(distances := euclidean_cost(some, some)))
        same = (distances <= _SAME_FRAME * usual).sum(axis=1)
        return cls(usual, float(np.quantile(same, 0.9) / len(some)))

    def broken_frames(
        self, points: np.ndarray, ids: Sequence[str], statistics: _Statistics
    ) -> BrokenFrames:
        def frozen(points: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, int]:
            least = max(_shortest_run(len(points)), min(0.9, 3 * self.repeated) * len(points))
            rows = np.zeros(len(points), bool)
            frames = _mark_runs(within <= _SAME_FRAME * self.usual, least, rows)
            return np.flatnonzero(rows), frames

        return _broken(frozen, points, ids, statistics)


def _broken(
    find_frozen: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, int]],
    points: np.ndarray,
    ids: Sequence[str],
    statistics: _Statistics,
) -> BrokenFrames:
    rows, found = np.zeros(0, int), []
    for cause, blank, fraction in _blank(*statistics) if statistics else ():
        sentence = f"{fraction:.0%} of the images are {'black' if cause == 'dark' else 'white'}."
        found.append(explained(cause, sentence, fraction, ids, blank))
        rows = np.union1d(rows, blank)
    # Only the measured images can be confirmed by their pixels.
    some = statistics[1].rows if statistics else sample_rows(len(points), _MOST_COMPARED, 0)
    within = euclidean_cost(points[some], points[some])
    if statistics:
        within = _as_pictured(within, *statistics)
    frozen, frames = find_frozen(points[some], within)
    if frames:
        fraction = len(frozen) / len(some)
        what = "the same frame" if frames == 1 else f"the same {frames} frames"
        sentence = f"{fraction:.0%} of the images repeat {what}."
        found.append(explained("frozen", sentence, fraction, ids, some[frozen]))
    return BrokenFrames(np.union1d(rows, some[frozen]), found)


def _blank(usual: ImageStatistics, target: ImageStatistics) -> list[tuple[str, np.ndarray, float]]:
    def masks(values: np.ndarray) -> list[np.ndarray]:
        mean, deviation = grey_levels(values)
        return [(deviation < _FLAT) & side for side in (mean < _BLACK, mean > _WHITE)]

    return [
        (cause, target.rows[now], float(now.mean()))
        for cause, now, before in zip(
            ("dark", "bright"), masks(target.values), masks(usual.values), strict=True
        )
        if now.sum() >= _shortest_run(len(now)) + 3 * before.mean() * len(now)
    ]


def _as_pictured(
    distances: np.ndarray, usual: ImageStatistics, target: ImageStatistics
) -> np.ndarray:
    """The distances corrected by the pixels, since an encoder may see all dark images alike."""
    values = target.values[:, _STEADY]
    alike = scipy.spatial.distance.cdist(values, values, "chebyshev") <= _SAME_LOOK
    faint = np.median(grey_levels(usual.values)[1]) / grey_levels(target.values)[1].clip(1)
    return np.where(alike, distances * faint.clip(1)[:, None], np.inf)


def _frozen(source: SourceModel, points: np.ndarray, within: np.ndarray) -> tuple[np.ndarray, int]:
    """The rows that repeat a frame far more often than the source does, and how many frames."""
    radius, usual, labels = source.duplicate_radius, source.frames, source.frame_labels
    radii = [r for r in (radius, _EXACT * radius) if (within <= r).sum(1).max() >= _FEWEST]
    if not radii:
        return np.zeros(0, int), 0
    across, among_usual = euclidean_cost(points, usual), euclidean_cost(usual, usual)
    frozen, frames = np.zeros(len(points), bool), 0
    for reach in radii:
        # A video's frames come in bursts, and a class may have many images that are all alike.
        burst = np.median((among_usual <= reach).sum(axis=1))
        alike = ((across <= reach) @ (1 / np.bincount(labels)[labels])) * len(points)
        alike *= (across <= reach).sum(axis=1) > 1
        least = np.maximum(_shortest_run(len(points)), 3 * np.maximum(burst, alike))
        frames += _mark_runs(within <= reach, least, frozen)
    return np.flatnonzero(frozen), frames


def _mark_runs(same: np.ndarray, least: np.ndarray | float, frozen: np.ndarray) -> int:
    """Add the rows of each frame that occurs at `least` so often to `frozen`, and count those."""
    frames = 0
    while (runs := (near := same & ~frozen).sum(axis=1) - least).max() >= 0:
        frozen |= near[runs.argmax()]
        frames += 1
    return frames


def _shortest_run(n: int) -> float:
    return float(np.clip(_FRACTION * n, _FEWEST, _ENOUGH))
