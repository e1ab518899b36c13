"""The fraction of a sample that is foreign to a reference, from each point's rank in it."""

from dataclasses import dataclass

import numpy as np
import scipy

FRACTIONS = np.linspace(0, 1, 101)
_BINS = np.array([0, 0.1, 0.25, 0.4, 0.55, 0.7, 0.8, 0.9, 0.95, 0.985, 1])
# How far a foreign point scores above the others, in deviations: anything, and a new class.
_GAPS = np.geomspace(0.15, 8, 24)
_CLASS_GAP, _CLASS_GAP_SPREAD = 1.7, 0.4
_PRIOR_OF_NONE = 0.6
_STRAY = 1e-4


@dataclass(frozen=True)
class Contamination:
    """The `posterior` of the foreign fraction, over `FRACTIONS`.

    `all_moved` is the log Bayes factor of a small change in all points against a foreign part.
    """

    posterior: np.ndarray
    all_moved: float

    def quantile(self, level: float) -> float:
        return float(FRACTIONS[np.searchsorted(self.posterior[:-1].cumsum(), level)])


def contamination(ranks: np.ndarray, size: float, tolerance: float = 0.0) -> Contamination:
    """Fit a mixture of uniform ranks and of foreign ones, which are those of a shifted normal.

    Fitting the shift too counts the foreign points that hide among the others, which a tail
    ratio misses. `size` is the effective number of points, allowing for the reference's noise.
    All points may have shifted by up to `tolerance` without any being foreign.
    """
    observed = np.histogram(ranks.clip(0, 1), _BINS)[0] / len(ranks)
    foreign = np.diff(scipy.special.ndtr(scipy.special.ndtri(_BINS) - _GAPS[:, None]), axis=1)
    expected = (1 - FRACTIONS)[:, None, None] * np.diff(_BINS) + FRACTIONS[:, None, None] * foreign
    likelihood = size * np.log(expected + _STRAY) @ observed
    # A class may also lie very far out, so the prior has a heavy upper tail.
    gaps = np.log(_GAPS / _CLASS_GAP) / _CLASS_GAP_SPREAD
    gap_prior = np.where(gaps < 0, np.exp(-(gaps**2) / 2), 1 / (1 + gaps**2 / 2))
    by_fraction = scipy.special.logsumexp(likelihood, axis=1, b=gap_prior / gap_prior.sum())
    tolerated = np.append(likelihood[-1, tolerance >= _GAPS], by_fraction[0])
    by_fraction[0] = scipy.special.logsumexp(tolerated, b=1 / len(tolerated))
    prior = np.append(_PRIOR_OF_NONE, np.full(len(FRACTIONS) - 1, (1 - _PRIOR_OF_NONE) / 100))
    posterior = prior * np.exp(by_fraction - by_fraction.max())
    part = scipy.special.logsumexp(by_fraction[FRACTIONS < 0.7], b=prior[FRACTIONS < 0.7])
    return Contamination(
        posterior / posterior.sum(),
        float(scipy.special.logsumexp(likelihood[-1], b=1 / len(_GAPS)) - part),
    )


def weighted_ranks(reference: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The fraction of the reference's weight below each value. Ties count half."""
    order = np.argsort(reference, kind="stable")
    below = np.append(0, weights[order].cumsum()) / weights.sum()
    left, right = (np.searchsorted(reference[order], values, side) for side in ("left", "right"))
    return (below[left] + below[right]) / 2
