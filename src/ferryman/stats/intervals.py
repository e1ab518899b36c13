"""95% intervals."""

import numpy as np

Z_95 = 1.959964


def wilson(share: float, n: float) -> tuple[float, float]:
    """The score interval of a share that was observed in `n` trials."""
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = Z_95 * np.sqrt(share * (1 - share) / n + pull / (4 * n)) / (1 + pull)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))


def prediction_powered(
    correct: np.ndarray, expected: np.ndarray, expected_elsewhere: np.ndarray
) -> tuple[float, float, float]:
    """An accuracy and its interval from a random labelled sample, helped by a model's guesses.

    `expected` is the guessed chance that each labelled point is correct, and `expected_elsewhere`
    the same for the unlabelled ones. The guesses get the weight that the sample shows them to
    deserve, so bad ones cost nothing. The interval is Wilson's, for the sample size that would
    be as precise, which keeps it honest for small samples and accuracies near 0 or 1.
    """
    n, others = len(correct), len(expected_elsewhere)
    observed = float(correct.mean())
    if n < 10 or others < 2 or not expected.var() > 1e-12:
        return observed, *wilson(observed, n)
    covariance = ((correct - observed) * expected).mean()
    weight = float(np.clip(covariance / expected.var() * others / (n + others), 0, 1))
    value = float(np.clip(observed + weight * (expected_elsewhere.mean() - expected.mean()), 0, 1))
    # Both variances count one surprise that the sample may have missed.
    plain = (n * observed * (1 - observed) + 1) / (n - 1)
    helped = (n * (correct - weight * expected).var() + 1) / (n - 2)
    helped += weight**2 * expected_elsewhere.var() * n / others
    return value, *wilson(value, n * max(1.0, plain / helped))
