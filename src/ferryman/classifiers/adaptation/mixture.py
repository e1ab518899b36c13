"""Fit the source's classes to a target with free shares, one displacement and one scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.stats.vectors import Affine, softmax, squared_distances

_ROUNDS = 12
_PULL_TO_FULL_SCALE = 0.3
_SCALES = (0.1, 1.2)


@dataclass(frozen=True)
class Mixture:
    """`classifier` assumes equal shares. `fit` is the mean log likelihood, but for a constant."""

    classifier: Affine
    shares: np.ndarray
    fit: float


def fit_mixture(
    source: SourceModel, target: np.ndarray, start: np.ndarray, rigid: float | None = None
) -> Mixture:
    """By EM from the whitened class means `start`, so it settles in the nearest explanation.

    Its classes may draw together, unless `rigid` gives the scale of them and their spread alike.
    """
    model, sharpness = source.discriminant, source.inverse_temperature / (rigid or 1) ** 2
    points, means, shares = model.whiten(target), start.astype(np.float32), source.shares
    centre, n, k = points.mean(axis=0), len(points), source.n_classes
    for _ in range(_ROUNDS):
        logits = np.log(shares).astype(np.float32) - squared_distances(points, means) * (
            sharpness / 2
        )
        chances = softmax(logits)
        mass = chances.mean(axis=0)
        shares = (n * mass + k * source.shares / 2) / (n + k / 2)
        spokes = model.means - mass @ model.means
        along = (chances.T @ (points - centre) * spokes).sum() / n
        spread = mass @ np.square(spokes).sum(axis=1)
        scale = np.clip((along + _PULL_TO_FULL_SCALE) / (spread + _PULL_TO_FULL_SCALE), *_SCALES)
        means = centre + np.float32(rigid or scale) * spokes
    fit = float(logsumexp(logits, axis=1).mean())
    return Mixture(model.nearest_of(means) * sharpness, shares, fit)
