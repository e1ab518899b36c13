"""A sequential test that the mean of values in [0, 1] has risen, at an unknown time.

Each step stakes a little on a rise, and lets its winnings ride. If the mean never exceeds its
limit, the wealth reaches 1 / α times the sum of all stakes with a chance of at most α, however
often one looks. That is Ville's inequality.
"""

import numpy as np
from scipy.special import logsumexp

_EARLY_STEPS = 50  # They get half of all stakes.


def stake(step: int) -> float:
    """For the steps from 0 on, these sum to 1."""
    return _EARLY_STEPS / ((step + _EARLY_STEPS) * (step + _EARLY_STEPS + 1))


def log_payoffs(
    values: np.ndarray, limit: float, fractions: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Of bets on each value in turn, each of which risks one of the `fractions` of the wealth."""
    gains = (values / limit - 1) * (1 if weights is None else weights / weights.max())
    return np.log1p(np.multiply.outer(fractions, gains)).sum(axis=1)


def evidence(log_wealths: np.ndarray) -> float:
    """The logarithm of the mean wealth, since the stakes are shared evenly among the bets."""
    return float(logsumexp(log_wealths) - np.log(len(log_wealths)))
