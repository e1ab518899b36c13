"""Frames that show nothing, or the same thing again and again."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from ferryman.core.samples import sample_rows
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.traits import Looks, Trait, grey_levels
from ferryman.stats.transport import euclidean_cost

MOST_COMPARED = 1_500
_FEWEST, _SHARE, _ENOUGH = 5, 0.1, 30  # A run is a tenth of the images, within these counts.
_EXACT = 0.02  # Of the radius of near duplicates.
_STEADY = [Trait.BRIGHTNESS, Trait.CONTRAST, Trait.RED, Trait.BLUE, Trait.EDGES]
_SAME_LOOK = 0.04
_BLACK, _WHITE, _FLAT = 8, 250, 4  # Grey levels.


@dataclass(frozen=True)
class Breakage:
    rows: np.ndarray
    explanations: list[Explanation]

    @property
    def share(self) -> float:
        return max((each.share or 0.0 for each in self.explanations), default=0.0)


def breakage(
    ids: Sequence[str],
    points: np.ndarray,
    usual: np.ndarray,
    usual_labels: np.ndarray,
    radius: float,
    looks: Looks | None,
    usual_looks: Looks | None,
) -> Breakage:
    """`usual` are some of the reference's points, repeats included. `radius` is a repeat's."""
    rows, found = np.zeros(0, int), []
    for cause, blank, share in _blank(looks, usual_looks) if looks and usual_looks else ():
        shade = {"dark": "black", "bright": "white"}[cause]
        found.append(explained(cause, f"{share:.0%} of the images are {shade}.", share, ids, blank))
        rows = np.union1d(rows, blank)
    some = sample_rows(len(points), MOST_COMPARED, 0)
    if looks:  # Only these can be confirmed by their pixels.
        some = looks.rows
    within = euclidean_cost(points[some], points[some])
    if looks and usual_looks:
        within = _as_pictured(within, looks, usual_looks)
    frozen, frames = _frozen(points[some], within, usual, usual_labels, radius)
    if frames:
        share = len(frozen) / len(some)
        what = "one frame" if frames == 1 else f"{frames} frames"
        sentence = f"{share:.0%} of the images repeat {what}."
        found.append(explained("frozen", sentence, share, ids, some[frozen]))
    return Breakage(np.union1d(rows, some[frozen]), found)


def _blank(looks: Looks, usual: Looks) -> list[tuple[str, np.ndarray, float]]:
    def masks(traits: np.ndarray) -> list[np.ndarray]:
        mean, deviation = grey_levels(traits)
        return [(deviation < _FLAT) & side for side in (mean < _BLACK, mean > _WHITE)]

    return [
        (cause, looks.rows[now], float(now.mean()))
        for cause, now, before in zip(
            ("dark", "bright"), masks(looks.traits), masks(usual.traits), strict=True
        )
        if now.sum() >= _least(len(now)) + 3 * before.mean() * len(now)
    ]


def _as_pictured(distances: np.ndarray, looks: Looks, usual: Looks) -> np.ndarray:
    """An encoder may see all dark or pale images alike, although they differ."""
    traits = looks.traits[:, _STEADY]
    alike = scipy.spatial.distance.cdist(traits, traits, "chebyshev") <= _SAME_LOOK
    faint = np.median(grey_levels(usual.traits)[1]) / grey_levels(looks.traits)[1].clip(1)
    return np.where(alike, distances * faint.clip(1)[:, None], np.inf)


def _frozen(
    points: np.ndarray, within: np.ndarray, usual: np.ndarray, labels: np.ndarray, radius: float
) -> tuple[np.ndarray, int]:
    """The rows that repeat a frame far more often than the reference explains, and the frames."""
    reaches = [r for r in (radius, _EXACT * radius) if (within <= r).sum(1).max() >= _FEWEST]
    if not reaches:
        return np.zeros(0, int), 0
    across, among_usual = euclidean_cost(points, usual), euclidean_cost(usual, usual)
    frozen, frames = np.zeros(len(points), bool), 0
    for reach in reaches:
        # A video's frames come in bursts, and a class may have many images that are all alike.
        burst = np.median((among_usual <= reach).sum(axis=1))
        crowd = ((across <= reach) @ (1 / np.bincount(labels)[labels])) * len(points)
        crowd *= (across <= reach).sum(axis=1) > 1
        least = np.maximum(_least(len(points)), 3 * np.maximum(burst, crowd))
        while (runs := (near := (within <= reach) & ~frozen).sum(axis=1) - least).max() >= 0:
            frozen, frames = frozen | near[runs.argmax()], frames + 1
    return np.flatnonzero(frozen), frames


def _least(n: int) -> float:
    return float(np.clip(_SHARE * n, _FEWEST, _ENOUGH))
