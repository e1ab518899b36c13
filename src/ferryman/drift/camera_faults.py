"""Which fault of the camera, if any, explains how a target's images differ from the source's.

Other subjects also change brightness and colour. A fault is therefore named only if it explains
all of the image statistics together better than other subjects would.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ferryman.data.images import ImageSet
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.image_statistics import (
    ImageStatistics,
    Statistic,
    fault_effects,
    grey_levels,
    measure_images,
    working_side,
)
from ferryman.stats.contamination import FRACTIONS, contamination, weighted_ranks
from ferryman.stats.vectors import class_means

_FEWEST = 10
_MOST_COUNTED = 300  # More images would make a trivial change significant.
_STRENGTHS = np.geomspace(0.08, 2, 12)  # Of a simulated fault, or the fraction that it affects.
_MISFIT = 0.15, 0.12  # A real fault differs from its simulation in each statistic, and overall.
_SUBJECTS = {False: (0, 0.01, 0.04), True: (0, 0.01, 0.04, 0.15, 0.5, 1.5)}
_EVIDENCE, _FURTHER_EVIDENCE = 7.0, 15.0  # In the log likelihood.
_NEW_SIZE, _RARE_SIZE = 0.1, 0.01
_LEAST_CHANGE = 0.04  # The smallest change of a statistic that is worth a sentence.
_TINTS = ("red", "magenta", "blue", "cyan", "green", "yellow")


@dataclass(frozen=True)
class Appearance:
    """How the source's images look. `labels` go with the rows of `statistics`.

    `effects` gives each simulated fault's cause, and its change of the statistics.
    """

    side: int
    statistics: ImageStatistics
    labels: np.ndarray
    effects: Callable[[], tuple[list[str], np.ndarray]]

    @classmethod
    def of(cls, images: ImageSet, labels: np.ndarray) -> "Appearance":
        side = working_side(images)
        found = measure_images(images, side)
        return cls(side, found, labels[found.rows], cache(partial(fault_effects, images, side)))

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        causes, effects = self.effects()
        arrays = vars(self.statistics) | {"labels": self.labels, "effects": effects}
        return {"side": self.side, "causes": causes}, arrays

    @classmethod
    def from_stored(cls, stated: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Appearance":
        statistics = ImageStatistics(arrays["rows"], arrays["values"], arrays["sizes"])
        effects = stated["causes"], arrays["effects"]
        return cls(stated["side"], statistics, arrays["labels"], lambda: effects)


def camera_faults(
    usual: Appearance,
    target: ImageStatistics,
    ids: Sequence[str],
    priors: np.ndarray,
    new_subjects: bool,
) -> list[Explanation]:
    """The faults that the target shows, the likeliest first. `priors` are those of its classes."""
    if min(len(target.rows), len(usual.labels)) < _FEWEST:
        return []
    resized = _resized(usual.statistics, target, ids)
    counts = np.bincount(usual.labels, minlength=len(priors))
    mixes = [np.ones(len(usual.labels)), (priors / np.maximum(1, counts))[usual.labels] + 1e-9]
    fits = [_Fit(usual, target.values, weights / weights.sum()) for weights in mixes]
    needed = max(fit.as_subjects(_SUBJECTS[new_subjects]) for fit in fits) + _EVIDENCE
    if all(fit.at_best < needed for fit in fits):
        return resized
    causes, effects = usual.effects()
    found, removed = list(resized), np.zeros(effects.shape[1])
    # Resampling alone changes detail and noise.
    unreported, tried = {"other", *["blur", "noise"] * bool(resized)}, np.zeros(len(causes), bool)
    for _ in range(2):
        scores = np.array([fit.as_faults(removed, effects) for fit in fits])
        scores[:, tried] = -np.inf
        mix, fault, strength = np.unravel_index(scores.argmax(), scores.shape)
        if scores.max() < needed:
            break
        fraction, rows = fits[mix].affected(effects[fault])
        cause, weights = causes[fault], fits[mix].weights
        if cause not in unreported and (
            words := _in_words(cause, target.values[rows], usual.statistics.values, weights)
        ):
            sentence = f"{_subject(fraction)} {words}."
            found.append(explained(cause, sentence, fraction, ids, target.rows[rows]))
        removed = _STRENGTHS[strength] * effects[fault]
        tried, needed = np.array(causes) == cause, scores.max() + _FURTHER_EVIDENCE
    return found


class _Fit:
    """Log likelihoods of the move of the mean statistics. The source's images have `weights`."""

    def __init__(self, usual: Appearance, values: np.ndarray, weights: np.ndarray) -> None:
        self.weights, self._usual, self._values = weights, usual.statistics.values, values
        self._move = values.mean(axis=0) - weights @ self._usual
        spread = np.cov(self._usual.T)
        self._spread = spread + np.diag(0.01 * spread.diagonal() + 1e-5)
        counted = min(len(values), _MOST_COUNTED)
        self._noise = (np.cov(values.T) + self._spread) / (2 * counted)
        self._noise += self._spread * (weights @ weights)
        means = class_means(self._usual, usual.labels, usual.labels.max() + 1)[usual.labels]
        self._subjects = np.cov(means.T) + 0.2 * self._spread
        self.at_best = float(_log_density(0 * self._move, self._noise))

    def as_subjects(self, amounts: Sequence[float]) -> float:
        covariances = self._noise + np.multiply.outer(amounts, self._subjects)
        return float(_log_density(self._move, covariances).max())

    def as_faults(self, removed: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """One for each fault and strength, on top of a change that is already accounted for."""
        moves = _STRENGTHS[:, None] * effects[:, None]
        squares = np.square(moves) + np.square(removed)
        size = ((moves + removed) @ np.linalg.inv(self._spread) * (moves + removed)).mean(axis=-1)
        covariances = (
            self._noise
            + _MISFIT[0] ** 2 * squares[..., None] * np.eye(len(removed))
            + _MISFIT[1] ** 2 * size[..., None, None] * self._spread
        )
        return _log_density(self._move - removed - moves, covariances)

    def affected(self, effect: np.ndarray) -> tuple[float, np.ndarray]:
        """The fraction of images that have a fault, and their rows, the clearest cases first."""
        direction = np.linalg.solve(self._spread, effect)
        scores = self._values @ direction
        ranks = weighted_ranks(self._usual @ direction, self.weights, scores)
        found = contamination(ranks, 1 / (1 / len(ranks) + self.weights @ self.weights))
        cumulative = (found.posterior[1:] + 1e-300).cumsum()
        fraction = float(FRACTIONS[1 + np.searchsorted(cumulative, cumulative[-1] / 2)])
        fraction = 1.0 if found.all_moved > 0 or fraction > 0.95 else fraction
        return fraction, np.argsort(-scores, kind="stable")[: max(1, round(fraction * len(ranks)))]


def _log_density(points: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The log density of a centred normal, up to a constant."""
    points = np.broadcast_to(points, covariances.shape[:-1])
    solved = np.linalg.solve(covariances, points[..., None])[..., 0]
    return -((points * solved).sum(axis=-1) + np.linalg.slogdet(covariances)[1]) / 2


def _resized(
    usual: ImageStatistics, target: ImageStatistics, ids: Sequence[str]
) -> list[Explanation]:
    """A change of the shorter or the longer side. A camera that is merely turned has none."""
    before, now = (np.log(np.sort(each.sizes, axis=1)) for each in (usual, target))
    low, high = np.quantile(before, [_RARE_SIZE, 1 - _RARE_SIZE], axis=0)
    odd = ((now < low - _NEW_SIZE) | (now > high + _NEW_SIZE)).any(axis=1)
    if odd.mean() < 0.1 or odd.sum() < 5:
        return []
    new, old = (
        "{:.0f} × {:.0f} px".format(*sizes[np.argsort(sizes.prod(axis=1))[len(sizes) // 2]])
        for sizes in (target.sizes[odd], usual.sizes)
    )
    fraction = float(odd.mean())
    sentence = f"{_subject(fraction)} have a different size: typically {new}, instead of {old}."
    return [explained("size", sentence, fraction, ids, target.rows[odd])]


def _subject(fraction: float) -> str:
    return "The images" if fraction == 1 else f"About {fraction:.0%} of the images"


def _in_words(cause: str, values: np.ndarray, usual: np.ndarray, weights: np.ndarray) -> str | None:
    """How the affected images differ, or None if they do not show that cause after all.

    `usual` are the source's statistics, and `weights` are those of its images.
    """
    change = values.mean(axis=0) - weights @ usual
    if cause in ("dark", "bright"):
        now, before = grey_levels(values)[0].mean(), weights @ grey_levels(usual)[0]
        words = f"are {cause}er: their mean brightness is {now:.0f} of 255, instead of {before:.0f}"
        size = change[Statistic.BRIGHTNESS] * (-1 if cause == "dark" else 1)
    elif cause == "blur":
        size = -change[[Statistic.DETAIL_ACROSS, Statistic.DETAIL_DOWN]].min()
        words = f"are blurred: they have {_relative(-size)} fine detail"
    elif cause == "noise":
        size = change[[Statistic.NOISE, Statistic.COLOUR_NOISE]].max()
        words = f"are noisy: they have {_relative(size)} grain"
    elif cause == "contrast":
        size = abs(change[Statistic.CONTRAST])
        words = f"have {_relative(change[Statistic.CONTRAST])} contrast"
    else:
        return _colour_in_words(change)
    return words if size > _LEAST_CHANGE else None


def _colour_in_words(change: np.ndarray) -> str | None:
    red, blue, saturation = change[[Statistic.RED, Statistic.BLUE, Statistic.SATURATION]]
    cast = np.array([red, -(0.299 * red + 0.114 * blue) / 0.587, blue])
    if saturation < -0.2 or (saturation > _LEAST_CHANGE and np.ptp(cast) < saturation / 4):
        return f"have {_relative(saturation)} colour"
    if np.ptp(cast) < _LEAST_CHANGE:
        return None
    hue = np.arctan2(np.sqrt(3) * (cast[2] - cast[1]), 2 * cast[0] - cast[1] - cast[2])
    tint = _TINTS[round(hue / (np.pi / 3)) % 6]
    return f"are tinted {tint}: their colour channels have moved {np.ptp(cast):.0%} apart"


def _relative(log_ratio: float) -> str:
    ratio = float(np.exp(log_ratio))
    if ratio >= 2:
        return f"{ratio:.1f} times as much"
    return f"{abs(ratio - 1):.0%} {'more' if ratio > 1 else 'less'}"
