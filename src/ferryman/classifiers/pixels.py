"""The features of a place in a scene, and the classifier that a few labelled places give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import scipy
from sklearn.linear_model import Ridge

from ferryman.stats.vectors import Affine, softmax
from ferryman.stats.whitening import inverse_sqrt, principal_axes

# benchmarks/maps/tuning.py shows what each of these does.
_LEVEL_WEIGHTS, _COLOUR_WEIGHT = (0.5, 1.0, 2.0), 0.7
_AXES_PER_LEVEL, _WAVES, _FREQUENCY = 128, 64, 1.5
_INVERSE_TEMPERATURE, _PENALTY = 9.0, 1.0
_ROUNDS, _POOL_PER_CLASS, _LEAST_SHARE = 2, 60, 0.005
_PRIOR_IN_SELF_TRAINING, _PRIOR_IF_PROPOSED = 0.8, 0.1


@dataclass(frozen=True)
class PixelSpace:
    """Joins a network's partly whitened patches with random Fourier features of the local colour.

    The colour part is `amplitude · cos(phases(statistics)) − centre`. `contrast` is the usual
    deviation of a band, against which edges are judged.
    """

    patches: Affine
    phases: Affine
    amplitude: np.ndarray
    centre: np.ndarray
    contrast: np.ndarray

    @classmethod
    def around(
        cls, patches: np.ndarray, widths: Sequence[int], statistics: np.ndarray, bands: int
    ) -> Self:
        """It needs no labels. `statistics` start with the values of the `bands`."""
        total, edges = sum(_LEVEL_WEIGHTS) + _COLOUR_WEIGHT, np.cumsum([0, *widths])
        mean, blocks = patches.mean(axis=0), []
        for (start, end), weight in zip(pairwise(edges), _LEVEL_WEIGHTS, strict=True):
            centred = patches[:, start:end] - mean[start:end]
            axes = principal_axes(centred, _AXES_PER_LEVEL)
            variances = (centred @ axes).var(axis=0)
            axes = axes / (variances + 1e-4 * variances.max() + 1e-12) ** 0.25
            blocks.append(axes * np.sqrt(weight / total / _variance(centred @ axes)))
        axes = scipy.linalg.block_diag(*blocks).astype(np.float32)
        phases = _random_phases(statistics)
        waves = np.cos(phases(statistics))
        amplitude = np.sqrt([_COLOUR_WEIGHT / total / _variance(waves)], dtype=np.float32)
        contrast = np.sqrt([max(1e-5, _variance(statistics[:, :bands]) / bands)], dtype=np.float32)
        return cls(
            Affine(axes, -mean @ axes), phases, amplitude, amplitude * waves.mean(axis=0), contrast
        )

    @property
    def n_patch_features(self) -> int:
        return len(self.patches.offsets)

    def colours(self, statistics: np.ndarray) -> np.ndarray:
        return self.amplitude * np.cos(self.phases(statistics)) - self.centre

    def arrays(self) -> dict[str, np.ndarray]:
        found = {name: getattr(self, name) for name in ("amplitude", "centre", "contrast")}
        for name in ("patches", "phases"):
            found |= {f"{name}.{key}": each for key, each in vars(getattr(self, name)).items()}
        return found

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        maps = (
            Affine(arrays[f"{n}.weights"], arrays[f"{n}.offsets"]) for n in ("patches", "phases")
        )
        return cls(
            next(maps), next(maps), arrays["amplitude"], arrays["centre"], arrays["contrast"]
        )


def _variance(points: np.ndarray) -> float:
    return max(1e-9, float(points.var(axis=0).sum()))


def _random_phases(statistics: np.ndarray) -> Affine:
    """The cosines of these phases have nearly a Gaussian kernel as their inner product."""
    mean, deviation = statistics.mean(axis=0), statistics.std(axis=0).clip(1e-3)
    standard = (statistics - mean) / deviation
    whitening = inverse_sqrt(standard.T @ standard / len(standard), ridge=0.05, symmetric=False)
    whitening *= _FREQUENCY / np.sqrt(max(1.0, _variance(standard @ whitening)))
    frequencies = whitening @ np.random.default_rng(0).normal(size=(len(mean), _WAVES))
    weights = np.tile(frequencies / deviation[:, None], 2).astype(np.float32)
    return Affine(weights, (np.repeat([0, np.pi / 2], _WAVES) - mean @ weights).astype(np.float32))


def fit_pixels(
    points: np.ndarray, labels: np.ndarray, n_classes: int, pool: np.ndarray, proposed: float = 0.0
) -> Affine:
    """Logits from ridge regression, self-trained on a `pool` of random places.

    People label rare classes as often as common ones, so the classes' priors come from the pool.
    The fraction of the labels that a model `proposed` already follows those, and needs less.
    """
    counts = np.bincount(labels, minlength=n_classes)
    targets, weights = (
        np.eye(n_classes)[labels],
        (len(labels) / (counts > 0).sum() / counts[labels]),
    )
    absent = np.where(counts, 0, -1e4).astype(np.float32)
    logits = _ridge(points, targets, weights, absent)
    shares = np.bincount(logits(pool).argmax(axis=1), minlength=n_classes) / len(pool)
    priors, both = shares.clip(_LEAST_SHARE), np.concatenate([points, pool])
    trust = 1 - proposed * (1 - _PRIOR_IF_PROPOSED)
    for _ in range(_ROUNDS):
        guesses = softmax(2 * logits.with_priors(priors ** (trust * _PRIOR_IN_SELF_TRAINING))(pool))
        balanced = _POOL_PER_CLASS * guesses @ (1 / guesses.sum(axis=0).clip(1))
        logits = _ridge(both, np.vstack([targets, guesses]), np.append(weights, balanced), absent)
    return logits.with_priors((priors**trust).astype(np.float32))


def _ridge(
    points: np.ndarray, targets: np.ndarray, weights: np.ndarray, offsets: np.ndarray
) -> Affine:
    found = Ridge(_PENALTY).fit(points, targets.astype(np.float32), weights.astype(np.float32))
    scores = Affine(found.coef_.T, found.intercept_) * _INVERSE_TEMPERATURE
    return Affine(scores.weights, scores.offsets + offsets)
