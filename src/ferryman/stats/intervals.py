"""95% intervals."""

import numpy as np

Z_95 = 1.959964
_SURPRISE, _UNSEEN = 0.1, 2.3  # In labels.
_LEAST_UNLABELLED = 0.75


def wilson(share: float, n: float) -> tuple[float, float]:
    """The score interval of a share that was observed in `n` trials."""
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = Z_95 * np.sqrt(share * (1 - share) / n + pull / (4 * n)) / (1 + pull)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))


def prediction_powered(
    correct: np.ndarray,
    expected: np.ndarray,
    expected_elsewhere: np.ndarray,
    weights: np.ndarray | None = None,
) -> tuple[float, float, float]:
    """An accuracy and its interval from a random labelled sample, helped by a model's guesses.

    `expected` is the guessed chance that each labelled point is correct, and `expected_elsewhere`
    the same for the unlabelled ones. `weights` are the inverse chances of being drawn, if those
    differ. The guesses count as far as the sample shows them to deserve, so bad ones cost little.
    The interval is Wilson's, for the sample size that would be as precise.
    """
    n, everywhere = len(correct), np.concatenate([expected, expected_elsewhere])
    weights = np.full(n, 1 / n) if weights is None else weights / weights.sum()
    observed, size = float(np.average(correct, weights=weights)), 1 / float(weights @ weights)
    if n < 10 or len(expected_elsewhere) < 2 or not expected.var() > 1e-12:
        return observed, *wilson(observed, size)
    guesses = expected - weights @ expected
    covariance, variance = weights @ (correct * guesses), weights @ guesses**2
    slope = float(np.clip(covariance / variance, 0, 1))
    value = float(np.clip(observed + slope * (everywhere.mean() - weights @ expected), 0, 1))
    squares = np.square(correct - observed - slope * guesses) * n / (n - 2)
    # Few labels may show less scatter than the guesses themselves foresee.
    foreseen = slope * expected * (1 - expected)
    spread = max(weights**2 @ squares, weights**2 @ (squares + foreseen) / 2)
    # The set stands for more images like it, so labelling most of it does not end all doubt.
    unlabelled = max(_LEAST_UNLABELLED, 1 - n / len(everywhere))
    spread = (spread + _SURPRISE / (n * size)) * unlabelled
    inside = np.clip(value, 0.5 / n, 1 - 0.5 / n)
    low, high = wilson(value, inside * (1 - inside) / spread)
    # However sure the guesses are, errors that are rarer than this may not have been drawn.
    unseen = _UNSEEN / size * unlabelled
    return value, min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)
