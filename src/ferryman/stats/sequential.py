"""A sequential test that the mean of values in [0, 1] has risen above a limit at an unknown time.

Each step starts a test martingale, with a weight from a prior over the time of the change, and
multiplies all running ones by the e-value of its data. If the mean never exceeds the limit, their
sum reaches 1 / α times the total weight with probability at most α, however often one looks. That
is Ville's inequality.
"""

import numpy as np
from scipy.special import logsumexp

_EARLY_STEPS = 50  # They get half of the prior.


def change_prior(step: int) -> float:
    """The weight of a change at this step. For the steps from 0 on, the weights sum to 1."""
    return _EARLY_STEPS / ((step + _EARLY_STEPS) * (step + _EARLY_STEPS + 1))


def log_e_values(
    values: np.ndarray, limit: float, rates: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """For each of the `rates` λ, the logarithm of the product of 1 + λ (value / limit − 1)."""
    excess = (values / limit - 1) * (1 if weights is None else weights / weights.max())
    return np.log1p(np.multiply.outer(rates, excess)).sum(axis=1)


def evidence(log_martingales: np.ndarray) -> float:
    """The logarithm of the mean of the martingales of several rates, which is one too."""
    return float(logsumexp(log_martingales) - np.log(len(log_martingales)))
