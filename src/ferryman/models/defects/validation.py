"""Fit a detector, and score every image by one that was fitted without the image's group."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.classifiers.anomaly import PatchDetector, image_scores
from ferryman.core.progress import progress
from ferryman.models.defects.targets import BAD, GOOD
from ferryman.stats.dependence import renumbered

_FOLDS = 8
# A Gaussian gains little from more, so the other good images only calibrate the threshold.
_MOST_GROUPS, _MOST_PATCHES, _FEWEST_IMAGES = 100, 40_000, 32
_MOST_DEFECTS = 128
# In robust deviations of the logarithm of the score. Good parts reach about 4.
_DOUBTFUL, _OUTLYING = 3.0, 4.5
_FEWEST_TO_DOUBT, _MOST_OUTLYING = 10, 0.15

Masks = Callable[[int], np.ndarray | None]


@dataclass(frozen=True)
class Validated:
    """`patch_scores` and `vectors` are held out. `fitted` says which images the detector saw.

    `doubtful` good images may be defects, and the `outlying` ones among them were left out.
    """

    detector: PatchDetector
    patch_scores: np.ndarray
    vectors: np.ndarray
    fitted: np.ndarray
    doubtful: np.ndarray
    outlying: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        return image_scores(self.patch_scores)


def validate(
    patches: np.ndarray,
    outcomes: np.ndarray,
    groups: np.ndarray,
    masks: Masks,
    trusted: np.ndarray,
    seed: int,
) -> Validated:
    """The good images must come from two groups at least. `trusted` ones are never doubted."""
    groups = np.random.default_rng(seed).permutation(len(groups))[renumbered(groups)]
    found = _held_out(patches, outcomes, groups, masks)
    good = outcomes == GOOD
    if (n := len(np.unique(groups[good]))) < _FEWEST_TO_DOUBT:
        return found
    logs = np.log(found.scores.clip(1e-6))
    low, middle, high = np.quantile(logs[good], [0.25, 0.5, 0.75])
    deviations = np.where(good & ~trusted, logs - middle, 0) / max(1e-3, (high - low) / 1.349)
    outlying = deviations > _OUTLYING + _FEWEST_TO_DOUBT / n
    if outlying.sum() > _MOST_OUTLYING * good.sum():  # So many are a variant of the good part.
        outlying[:] = False
    if (outlying & found.fitted).any():
        found = _held_out(patches, np.where(outlying, -1, outcomes), groups, masks)
    return replace(found, doubtful=deviations > _DOUBTFUL, outlying=outlying)


def _held_out(
    patches: np.ndarray, outcomes: np.ndarray, groups: np.ndarray, masks: Masks
) -> Validated:
    """The groups are numbered in a random order."""
    n, cells, width = patches.shape
    most_images = max(_FEWEST_IMAGES, _MOST_PATCHES // cells)
    good = _first_groups(outcomes == GOOD, groups, _MOST_GROUPS, most_images)
    bad = _first_groups(outcomes == BAD, groups, _MOST_DEFECTS, _MOST_DEFECTS)
    # Good groups are dealt out first, so that every fold leaves some to fit on.
    dealt = [*dict.fromkeys([*np.unique(groups[good]), *np.unique(groups[bad])])]
    fold_of = np.full(groups.max() + 1, _FOLDS)
    fold_of[dealt] = np.arange(len(dealt)) % _FOLDS
    folds, scores, vectors = fold_of[groups], np.empty((n, cells), "f"), np.empty((n, width), "f")
    with progress("Fitting", _FOLDS + 1) as report:
        for fold in (*np.unique(fold_of[dealt]), _FOLDS):  # The last leaves nothing out.
            usual = [patches[row] for row in np.flatnonzero(good & (folds != fold))]
            defects = (
                (patches[row], masks(int(row))) for row in np.flatnonzero(bad & (folds != fold))
            )
            detector = PatchDetector.around(usual).with_defects(usual, defects)
            for row in np.flatnonzero(folds == fold):
                residuals = detector.residuals(patches[row])
                scores[row], vectors[row] = detector.scores(residuals), residuals.mean(axis=0)
            report(fold + 1)
    return Validated(detector, scores, vectors, folds < _FOLDS, *np.zeros((2, n), bool))


def _first_groups(
    among: np.ndarray, groups: np.ndarray, most_groups: int, most_images: int
) -> np.ndarray:
    """Images of the first groups, taken from each of them in turn."""
    rows = np.flatnonzero(among & np.isin(groups, np.unique(groups[among])[:most_groups]))
    rows = rows[np.argsort(groups[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    return np.isin(np.arange(len(among)), rows[np.argsort(turn, kind="stable")[:most_images]])
