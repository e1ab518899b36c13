"""Whitening that suppresses what varies between views of one image, or between neighbours.

It is linear discriminant analysis in which each image, and then its neighbourhood, is a class.
"""

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import scale

from ferryman.core.samples import sample_rows
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised, row_blocks
from ferryman.stats.whitening import inverse_sqrt

_VARIANCE_FLOOR = 0.05  # Of a part's mean variance, so that a dead channel is not blown up.
_MOST_COMPONENTS = 1_024
_SEARCH_DIMENSIONS = 64
_DIMENSIONS = 256
_SHRINKAGE = 0.5  # Times the mean variance, added in every direction.
_NEIGHBOURS, _NEIGHBOUR_WEIGHT = 5, 3.0
_ROUNDS = 2  # Each finds the neighbours anew, in the last one's space.
# Familiarity fades once this share is explained. More images let more be explained.
_FEW_AND_MANY, _EXPLAINED, _FADING = (120, 300), (0.21, 0.3), 0.1


def fit_whitening(
    views: np.ndarray, widths: list[int], plain: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A centre, and axes from best to worst. `views` is (N, V, Σ widths), and may be on disk.

    With `plain`, which has a row for every image, the views need only be those of some.
    """
    viewed, count, width = views.shape
    blocks = list(row_blocks(viewed, count * width))
    means = np.concatenate([views[block].mean(axis=1) for block in blocks])
    scales = _scales(np.array(views[:, 0]) if plain is None else plain, widths)
    within = np.zeros((width, width), np.float32)
    for block in blocks:
        deviations = ((views[block] - means[block, None]) * scales).reshape(-1, width)
        within += deviations.T @ deviations / (viewed * count)
    means = means if plain is None else plain.copy()
    n, centre = len(means), means.mean(axis=0, dtype=float).astype(np.float32)
    means -= centre
    means *= scales
    between = means.T @ means / n
    basis = _principal(between + within, _MOST_COMPONENTS)
    points, scatter = means @ basis, basis.T @ within @ basis
    total = np.trace(within)

    def solved(extra: np.ndarray, extra_total: float) -> np.ndarray:
        floor = _SHRINKAGE * (total + extra_total) / width + 1e-12
        whitener = inverse_sqrt(scatter + extra, ridge=floor, symmetric=False)
        whitened = points @ whitener
        return whitener @ _principal(whitened.T @ whitened, min(_DIMENSIONS, n - 1))

    axes = solved(np.zeros_like(scatter), 0.0)
    for _ in range(_ROUNDS):
        found = neighbours_of(points @ axes, _NEIGHBOURS)
        weight = _NEIGHBOUR_WEIGHT / (2 * found.size)
        gaps = (points - points[column] for column in found.T)
        extra = weight * sum(gap.T @ gap for gap in gaps)
        axes = solved(np.asarray(extra), float(np.trace(extra)))
    return centre, (scales[:, None] * (basis @ axes)).astype(np.float32)


def familiarity(plain: np.ndarray, widths: list[int]) -> float:
    """From 0 to 1: whether the network sees much more in these images than textures and colours.

    It does if its first stage explains little of its output, by leave-one-out ridge regression.
    """
    if len(widths) < 3:
        return 0.0
    some = plain[sample_rows(len(plain), _FEW_AND_MANY[1], 0)].astype(float)
    own, first, _ = np.split(some, [widths[0], sum(widths[:3])], axis=1)
    own, first = normalised(own - own.mean(axis=0)), scale(first) / first.shape[1] ** 0.5
    if (variance := own.var(axis=0).mean()) < 1e-12:  # Nearly all images may be blank.
        return 0.0
    error = -RidgeCV(alphas=(0.01, 0.1, 1, 10)).fit(first, own).best_score_
    excess = 1 - error / variance - np.interp(len(some), _FEW_AND_MANY, _EXPLAINED)
    return float(np.clip(1 - excess / _FADING, 0, 1))


def neighbours_of(whitened: np.ndarray, count: int) -> np.ndarray:
    points = normalised(whitened[:, :_SEARCH_DIMENSIONS])
    return nearest(points, points, count, skip_own=True)[1]


def _scales(plain: np.ndarray, widths: list[int]) -> np.ndarray:
    """Factors that standardise each coordinate and give all parts the same weight."""
    parts = np.split(plain.var(axis=0, dtype=float), np.cumsum(widths)[:-1])
    floored = (len(part) * (part + _VARIANCE_FLOOR * part.mean()) for part in parts)
    squares = np.concatenate(list(floored))
    return np.divide(1, np.sqrt(squares), np.zeros_like(squares), where=squares > 1e-10).astype(
        np.float32
    )


def _principal(covariance: np.ndarray, most: int) -> np.ndarray:
    return np.linalg.eigh(covariance)[1][:, ::-1][:, :most].copy()
