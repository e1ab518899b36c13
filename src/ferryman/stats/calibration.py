"""Turn scores into probabilities, and measure how honest those are."""

import numpy as np
from scipy.optimize import minimize_scalar

from ferryman.stats.vectors import softmax

_LOG_SPREAD = 0.15


def fit_inverse_temperature(
    scores: np.ndarray, truth: np.ndarray, prior: float | None = None
) -> float:
    """The factor on `scores` whose softmax best predicts `truth`: labels, or probabilities.

    One imagined error in all the rows keeps the factor finite where no real error was seen.
    Scores of minus infinity mark classes that cannot be predicted. `prior` is the factor to
    expect for scores of this kind, which a few rows cannot move far.
    """
    n, k = scores.shape
    possible = np.isfinite(scores)
    targets = (np.eye(k)[truth] if truth.ndim == 1 else truth) * possible
    targets = targets * n + targets.sum(axis=1, keepdims=True) * possible / possible.sum(
        axis=1, keepdims=True
    )
    gaps = scores - scores.max(axis=1, keepdims=True)
    finite_gaps = np.where(possible, gaps, 0)
    unit = -finite_gaps.mean() or 1.0

    def loss(log_factor: float) -> float:
        factor = np.exp(log_factor) / unit
        normaliser = np.log(np.exp(factor * gaps).sum(axis=1, keepdims=True))
        surprise = 0.0 if prior is None else (np.log(factor / prior) / _LOG_SPREAD) ** 2 / 2
        return float((targets * (normaliser - factor * finite_gaps)).sum() / (n + 1) + surprise)

    return float(np.exp(minimize_scalar(loss, bounds=(-5, 7), method="bounded").x) / unit)


def calibrated(scores: np.ndarray, inverse_temperature: float) -> np.ndarray:
    return softmax(inverse_temperature * scores)


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The expected calibration error, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - correct)).sum() / len(confidence))
