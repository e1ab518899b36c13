"""Which fault of the camera, if any, explains how a set looks beside its reference.

Other subjects also change brightness and colour. So a fault is named only if it explains all of
the traits together better than other subjects would.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ferryman.data.images import ImageSet
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.fault_wording import fault_in_words
from ferryman.drift.faults import fault_effects
from ferryman.drift.traits import Looks, looks_of, working_side
from ferryman.stats.contamination import SHARES, contamination, weighted_ranks
from ferryman.stats.vectors import class_means

FEWEST = 10
_MOST_COUNTED = 300  # More images would make a trifle significant.
_STRENGTHS = np.geomspace(0.08, 2, 12)  # Of a simulated fault, or the share that it affects.
_MISFIT = 0.15, 0.12  # A real fault differs from its simulation in each trait, and at large.
_SUBJECTS = {False: (0, 0.01, 0.04), True: (0, 0.01, 0.04, 0.15, 0.5, 1.5)}
_EVIDENCE, _FURTHER_EVIDENCE = 7.0, 15.0  # In the log likelihood.
_NEW_SIZE, _RARE_SIZE = 0.1, 0.01


@dataclass(frozen=True)
class Appearance:
    """How a reference looks. `labels` go with the rows of `looks`.

    `effects` gives each simulated fault's cause, and its change of the traits.
    """

    side: int
    looks: Looks
    labels: np.ndarray
    effects: Callable[[], tuple[list[str], np.ndarray]]

    @classmethod
    def of(cls, images: ImageSet, labels: np.ndarray) -> "Appearance":
        side = working_side(images)
        looks = looks_of(images, side)
        return cls(side, looks, labels[looks.rows], cache(partial(fault_effects, images, side)))


def camera_faults(
    usual: Appearance,
    looks: Looks,
    ids: Sequence[str],
    shares: np.ndarray,
    new_subjects: bool,
) -> list[Explanation]:
    """The likeliest first. `shares` are the set's classes', as far as they are known to differ."""
    if min(len(looks.rows), len(usual.labels)) < FEWEST:
        return []
    resized = _resized(usual.looks, looks, ids)
    counts = np.bincount(usual.labels, minlength=len(shares))
    mixes = [np.ones(len(usual.labels)), (shares / np.maximum(1, counts))[usual.labels] + 1e-9]
    fits = [_Fit(usual, looks.traits, weights / weights.sum()) for weights in mixes]
    bar = max(fit.as_subjects(_SUBJECTS[new_subjects]) for fit in fits) + _EVIDENCE
    if all(fit.at_best < bar for fit in fits):
        return resized
    causes, effects = usual.effects()
    found, removed = list(resized), np.zeros(effects.shape[1])
    # Resampling alone changes detail and noise.
    unspoken, tried = {"other", *["blur", "noise"] * bool(resized)}, np.zeros(len(causes), bool)
    for _ in range(2):
        scores = np.array([fit.as_faults(removed, effects) for fit in fits])
        scores[:, tried] = -np.inf
        mix, fault, strength = np.unravel_index(scores.argmax(), scores.shape)
        if scores.max() < bar:
            break
        share, rows = fits[mix].affected(effects[fault])
        cause, weights = causes[fault], fits[mix].weights
        if cause not in unspoken and (
            words := fault_in_words(cause, looks.traits[rows], usual.looks.traits, weights)
        ):
            sentence = f"{_subject(share)} {words}."
            found.append(explained(cause, sentence, share, ids, looks.rows[rows]))
        removed = _STRENGTHS[strength] * effects[fault]
        tried, bar = np.array(causes) == cause, scores.max() + _FURTHER_EVIDENCE
    return found


class _Fit:
    """The move of the mean traits from those of the reference, whose images have `weights`."""

    def __init__(self, usual: Appearance, traits: np.ndarray, weights: np.ndarray) -> None:
        self.weights, self._usual, self._traits = weights, usual.looks.traits, traits
        self._move = traits.mean(axis=0) - weights @ self._usual
        spread = np.cov(self._usual.T)
        self._spread = spread + np.diag(0.01 * spread.diagonal() + 1e-5)
        counted = min(len(traits), _MOST_COUNTED)
        self._noise = (np.cov(traits.T) + self._spread) / (2 * counted)
        self._noise += self._spread * (weights @ weights)
        means = class_means(self._usual, usual.labels, usual.labels.max() + 1)[usual.labels]
        self._subjects = np.cov(means.T) + 0.2 * self._spread
        self.at_best = float(_log_density(0 * self._move, self._noise))

    def as_subjects(self, amounts: Sequence[float]) -> float:
        covariances = self._noise + np.multiply.outer(amounts, self._subjects)
        return float(_log_density(self._move, covariances).max())

    def as_faults(self, removed: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """For each fault and strength, on top of a change that is already accounted for."""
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
        """The share of images that have a fault, and their rows, the plainest first."""
        direction = np.linalg.solve(self._spread, effect)
        scores = self._traits @ direction
        ranks = weighted_ranks(self._usual @ direction, self.weights, scores)
        found = contamination(ranks, 1 / (1 / len(ranks) + self.weights @ self.weights))
        share = float(SHARES[1 + np.searchsorted(_cumulative(found.posterior[1:]), 0.5)])
        share = 1.0 if found.all_moved > 0 or share > 0.95 else share
        return share, np.argsort(-scores, kind="stable")[: max(1, round(share * len(ranks)))]


def _cumulative(weights: np.ndarray) -> np.ndarray:
    return (weights + 1e-300).cumsum() / (weights + 1e-300).sum()


def _log_density(points: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """Of a centred normal, but for a constant."""
    points = np.broadcast_to(points, covariances.shape[:-1])
    solved = np.linalg.solve(covariances, points[..., None])[..., 0]
    return -((points * solved).sum(axis=-1) + np.linalg.slogdet(covariances)[1]) / 2


def _resized(usual: Looks, looks: Looks, ids: Sequence[str]) -> list[Explanation]:
    """Sizes count by their shorter and longer side, since a turned camera is no fault."""
    before, now = (np.log(np.sort(each.sizes, axis=1)) for each in (usual, looks))
    low, high = np.quantile(before, [_RARE_SIZE, 1 - _RARE_SIZE], axis=0)
    odd = ((now < low - _NEW_SIZE) | (now > high + _NEW_SIZE)).any(axis=1)
    if odd.mean() < 0.1 or odd.sum() < 5:
        return []
    new, old = (
        "{:.0f} × {:.0f} px".format(*sizes[np.argsort(sizes.prod(axis=1))[len(sizes) // 2]])
        for sizes in (looks.sizes[odd], usual.sizes)
    )
    share = float(odd.mean())
    sentence = f"{_subject(share)} have another size: typically {new}, against {old}."
    return [explained("size", sentence, share, ids, looks.rows[odd])]


def _subject(share: float) -> str:
    return "The images" if share == 1 else f"About {share:.0%} of the images"
