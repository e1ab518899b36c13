"""95% intervals: Wilson's for a proportion, Student's for a mean, and the bootstrap's otherwise."""

from dataclasses import dataclass

import numpy as np
import scipy

from ferryman.stats.dependence import renumbered
from ferryman.stats.duplicates import effective_size

Z_95 = 1.959964
_PSEUDO_COUNT, _UNSEEN = 0.1, 2.3  # In labels.
_LEAST_UNLABELLED = 0.75
# A few groups often look more alike than they are, so imagined ones steady their variance.
_USUAL_CORRELATION, _IMAGINED = 0.15, 3


def wilson(proportion: float, n: float, z: float = Z_95) -> tuple[float, float]:
    """The score interval of a proportion that was observed in `n` trials."""
    pull = z**2 / n
    centre = (proportion + pull / 2) / (1 + pull)
    half = z * np.sqrt(proportion * (1 - proportion) / n + pull / (4 * n)) / (1 + pull)
    low, high = np.clip(centre - half, 0, proportion), np.clip(centre + half, proportion, 1)
    return float(low), float(high)


@dataclass(frozen=True)
class Proportion:
    """A proportion that is as precise as one from `size` independent trials.

    That size was itself estimated, with so many degrees of `freedom`. `correlation` is that of two
    outcomes in one group.
    """

    value: float
    size: float
    freedom: float = np.inf
    correlation: float = 0.0

    @classmethod
    def of(
        cls,
        outcomes: np.ndarray,
        weights: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        usual_correlation: float = _USUAL_CORRELATION,
    ) -> "Proportion":
        """With two or more `groups` those are the sample, and the jackknife gives the variance."""
        weights = np.ones(len(outcomes)) if weights is None else weights
        value, n = float(np.average(outcomes, weights=weights)), effective_size(weights)
        if groups is None or (groups := renumbered(groups)).max() in (0, len(groups) - 1):
            return cls(value, n)
        totals, hits = np.bincount(groups, weights), np.bincount(groups, weights * outcomes)
        left_out = (hits.sum() - hits) / (totals.sum() - totals)
        measured = (len(totals) - 1) * left_out.var() * n / max(1e-12, value * (1 - value))
        # A rare outcome shows its clustering only in the few groups where it occurs.
        seen = min((hits > 0).sum(), (hits < totals - 1e-9).sum())
        others = max(1e-9, n / effective_size(totals) - 1)
        design_effect = (seen * measured + _IMAGINED * (1 + others * usual_correlation)) / (
            seen + _IMAGINED
        )
        design_effect = float(np.clip(design_effect, 1, 1 + others))
        return cls(
            value, n / design_effect, len(totals) - 1 + _IMAGINED, (design_effect - 1) / others
        )

    def interval(self, tail: float = 0.025) -> tuple[float, float]:
        """Wilson's, with Student's quantile. Each end is wrong with the probability `tail`."""
        return wilson(self.value, self.size, float(scipy.special.stdtrit(self.freedom, 1 - tail)))


@dataclass(frozen=True)
class Rate:
    """The fraction of `n` images for which something holds, with its interval."""

    value: float
    low: float
    high: float
    n: int

    @classmethod
    def of(cls, outcomes: np.ndarray, groups: np.ndarray | None = None) -> "Rate":
        found = Proportion.of(outcomes, groups=groups)
        return cls(found.value, *found.interval(), len(outcomes))

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%})"


def mean_interval(values: np.ndarray, deviation: float | None = None) -> tuple[float, float]:
    """Student's interval for the mean of two or more values.

    `deviation` replaces their sample standard deviation.
    """
    n, mean = len(values), float(np.mean(values))
    deviation = float(np.std(values, ddof=1)) if deviation is None else deviation
    half = float(scipy.special.stdtrit(n - 1, 0.975) * deviation / np.sqrt(n))
    return mean - half, mean + half


def bootstrap_interval(
    value: float, resampled: np.ndarray, most: float = np.inf
) -> tuple[float, float]:
    """The interval of a statistic between 0 and `most`, from its values on resampled data.

    Resampling adds noise, which lengthens every distance, so only the spread of `resampled` is
    used, and the interval is centred on the observed `value`.
    """
    low, high = value + np.quantile(resampled - np.median(resampled), [0.025, 0.975])
    return max(0.0, float(low)), min(most, float(high))


def prediction_powered(
    correct: np.ndarray,
    expected: np.ndarray,
    expected_elsewhere: np.ndarray,
    weights: np.ndarray | None = None,
) -> tuple[float, float, float]:
    """An accuracy and its interval from a random labelled sample and a model's predictions.

    `expected` is the predicted probability that each labelled point is correct, and
    `expected_elsewhere` is the same for the unlabelled points. `weights` are the inverse
    probabilities of being drawn, if those differ. The predictions are weighted by how well they
    agree with the sample, so poor ones cost little. The interval is Wilson's, for the sample size
    that would be as precise.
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
    spread = (spread + _PSEUDO_COUNT / (n * size)) * unlabelled
    inside = np.clip(value, 0.5 / n, 1 - 0.5 / n)
    low, high = wilson(value, inside * (1 - inside) / spread)
    # However sure the guesses are, errors that are rarer than this may not have been drawn.
    unseen = _UNSEEN / size * unlabelled
    return value, min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)
