"""Turn scores into probabilities, and measure how honest those are."""

import numpy as np
import scipy

from ferryman.stats.vectors import softmax

_LOG_SPREAD = 0.15
_USUAL_PERCENT_WRONG = 3  # Fewer look wrong even in clean sets, which have odd images.
_CLEAR_GAIN = 3.0  # In the log likelihood.


def fit_inverse_temperature(
    scores: np.ndarray,
    truth: np.ndarray,
    prior: float | None = None,
    weights: np.ndarray | None = None,
) -> float:
    """The factor on `scores` whose softmax best predicts `truth`: labels, or probabilities.

    One imagined error in all the rows keeps the factor finite where no real error was seen.
    Scores of minus infinity mark classes that cannot be predicted. `prior` is the factor to
    expect for scores of this kind, which a few rows cannot move far. `weights` are the rows'.
    """
    n, possible = len(scores), np.isfinite(scores)
    gaps = scores - scores.max(axis=1, keepdims=True).astype(float)
    finite_gaps = np.where(possible, gaps, 0)
    unit = -float(finite_gaps.mean()) or 1.0
    if truth.ndim == 1:
        mass, own = possible[np.arange(n), truth], finite_gaps[np.arange(n), truth]
    else:
        mass, own = (truth * possible).sum(axis=1), (truth * finite_gaps).sum(axis=1)
    own = (n * own + mass * finite_gaps.sum(axis=1) / possible.sum(axis=1)) / (n + 1)
    weights = np.ones(n) if weights is None else weights / weights.mean()

    def loss(log_factor: float) -> float:
        factor = float(np.exp(log_factor)) / unit
        normaliser = np.log(np.exp(factor * gaps).sum(axis=1))
        surprise = 0.0 if prior is None else (np.log(factor / prior) / _LOG_SPREAD) ** 2 / 2
        return float(weights @ (mass * normaliser - factor * own) + surprise)

    return float(
        np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-5, 7), method="bounded").x) / unit
    )


def wrong_label_rate(
    scores: np.ndarray, labels: np.ndarray, priors: np.ndarray, least: float = 0.0
) -> tuple[float, float]:
    """The fraction of labels that look drawn at random, and the inverse temperature of the rest.

    Held-out `scores` explain a hard image's label by a narrow margin, and a wrong one not at all.
    They assume equal class priors. The fraction is 0 unless the likelihood clearly asks for more,
    or else the likeliest one above `least`, if that is given.
    """
    plain = fit_inverse_temperature(scores, labels, weights=1 / priors[labels])
    n, k = scores.shape
    rates = np.linspace(least, 0.4, 41)[:, None] + 0.5 / n
    factors = plain * np.geomspace(1, 8, 13)
    offsets = np.log(priors).astype(scores.dtype)
    own = (softmax(scores * float(factor) + offsets)[np.arange(n), labels] for factor in factors)
    fits = np.array([np.log((1 - rates) * p + rates * (1 - p) / (k - 1)).sum(1) for p in own])
    row, column = np.unravel_index(fits.argmax(), fits.shape)
    if not least and fits.max() - fits[:, :_USUAL_PERCENT_WRONG].max() < _CLEAR_GAIN:
        return 0.0, plain
    return float(rates[column, 0]), float(factors[row])


def true_class_probabilities(logits: np.ndarray, labels: np.ndarray, wrong: float) -> np.ndarray:
    """The posterior of each row's class, given its `logits` and a label that may be wrong.

    A fraction `wrong` of the labels is taken to name one of the other classes at random.
    """
    given = np.arange(logits.shape[1]) == labels[:, None]
    if not wrong:
        return given.astype(np.float32)
    odds = np.log((1 - wrong) * (logits.shape[1] - 1) / wrong)
    return softmax(logits + odds.astype(logits.dtype) * given)


def calibrated(scores: np.ndarray, inverse_temperature: float) -> np.ndarray:
    return softmax(inverse_temperature * scores)


def brier_scores(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Each row's squared distance from the one-hot vector of its true class."""
    own = probabilities[np.arange(len(truth)), truth]
    return np.square(probabilities).sum(axis=1) - 2 * own + 1


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """The expected calibration error, over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - correct)).sum() / len(confidence))
