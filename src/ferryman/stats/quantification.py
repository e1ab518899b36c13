"""The true class proportions of a set, from a classifier's counts and its known errors."""

from dataclasses import dataclass

import numpy as np

_DRAWS, _ROUNDS, _CAUTION = 200, 150, 10
_PSEUDO_COUNT = 0.5  # Spread over each row of errors, so that no confusion is impossible.


@dataclass(frozen=True)
class Confusion:
    """Held-out `counts`, with a row per true class, and the `correlation` within a group."""

    counts: np.ndarray
    correlation: float

    def class_shares(self, predicted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The proportions for these counts of predictions, and a 95% interval: (3, k).

        The interval allows for the few images, for the few labels behind `counts`, and for a group
        whose errors differ from the usual ones.
        """
        k, sizes = len(predicted), self.counts.sum(axis=1, keepdims=True)
        # Nothing is known of a class that was never held out, so it is taken as it is predicted.
        counts = self.counts + np.diag(sizes[:, 0] == 0) + _PSEUDO_COUNT / k
        rates = counts / counts.sum(axis=1, keepdims=True)
        concentration = 1 / (1 / (sizes + 1) + self.correlation)
        drawn = rng.gamma(rates * concentration, size=(_DRAWS, k, k)) + 1e-9 * np.eye(k) + 1e-12
        seen = rng.gamma(predicted + 1 / k, size=(_DRAWS, k))
        value = _likeliest(rates[None], predicted[None])[0]
        # Where errors vary between groups, the usual ones correct a single group only in part.
        counted = predicted / predicted.sum()
        value = counted + (value - counted) / (1 + _CAUTION * self.correlation)
        low, high = np.quantile(_likeliest(drawn, seen), [0.025, 0.975], axis=0)
        return np.stack([value, np.minimum(low, value), np.maximum(high, value)])


def _likeliest(rates: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Expectation maximisation for a batch of problems. Unlike an inverse, it stays in [0, 1]."""
    rates, predicted = (each / each.sum(axis=-1, keepdims=True) for each in (rates, predicted))
    shares = np.full(predicted.shape, 1 / predicted.shape[1])
    for _ in range(_ROUNDS):
        expected = (shares[:, None] @ rates)[:, 0]
        shares *= (rates @ (predicted / expected.clip(1e-300))[..., None])[..., 0]
    return shares
