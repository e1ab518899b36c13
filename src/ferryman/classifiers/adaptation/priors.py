"""Estimate a target's class priors from its labels, its mean or a classifier's logits."""

import numpy as np

from ferryman.stats.vectors import class_means
from ferryman.stats.whitening import whitener

_PRIOR_SPREAD = 0.6  # Of each class's proportion, relative to an equal one.
_SHIFT_ALONG_MEANS = 2.0  # A change of style also tends to run along the class means.
_LEAST_PRIOR = 0.1
_ROUNDS = 40
_OVERDISPERSION = 3.0  # Labels that were chosen to teach vary more than random ones.


def priors_from_counts(counts: np.ndarray) -> np.ndarray:
    """The labels' proportions, shrunk to equal ones as far as chance explains the difference."""
    k, even = len(counts), counts.mean()
    noise, pearson = _OVERDISPERSION * (k - 1), np.square(counts - even).sum() / even
    trust = 1 - noise / max(pearson, noise)
    return trust * (counts + 0.5) / (counts + 0.5).sum() + (1 - trust) / k


def priors_from_mean(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Bayesian regression of the target's mean on the source's class means.

    New priors move the mean only within the span of the class means, and a change of style moves
    it in every direction. The move outside the span thus tells how much of the move inside it
    to believe. With none the priors are exact, and with much they stay near the source's.
    """
    prior = np.bincount(labels) / len(labels)
    k = len(prior)
    means = class_means(source, labels, k)
    whiten = whitener(source - means[labels], shrinkage=0.05)
    directions = (means - means.mean(axis=0)) @ whiten
    move = (target.mean(axis=0) - prior @ means) @ whiten
    outside = move - np.linalg.lstsq(directions.T, move, rcond=1e-6)[0] @ directions
    spare = len(move) - k + 1
    noise = outside @ outside / spare if spare >= 3 else move @ move / len(move)
    return _regressed(prior, directions, move, max(_SHIFT_ALONG_MEANS * noise, 1 / len(target)))


def priors_from_scores(held_out: np.ndarray, labels: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The proportions in which the classes' `held_out` scores mix to the `mean` of all points.

    They stay near equal ones as far as the labels are too few to tell.
    """
    n, k = held_out.shape
    equal = np.full(k, 1 / k)
    if n < 2 * k:
        return equal
    means, noise = means_with_noise(held_out, labels, k)
    centre = means.mean(axis=0)
    return _regressed(equal, means - centre, mean - centre, max(noise / (k - 1), 1e-9))


def means_with_noise(points: np.ndarray, labels: np.ndarray, k: int) -> tuple[np.ndarray, float]:
    """The class means, and the expected squared error of their unweighted mean."""
    means = class_means(points, labels, k)
    variance = np.square(points - means[labels]).sum() / (len(points) - k)
    return means, variance * (1 / np.bincount(labels)).sum() / k**2


def _regressed(
    prior: np.ndarray, directions: np.ndarray, move: np.ndarray, noise: float
) -> np.ndarray:
    k = len(prior)
    system = directions @ directions.T + np.eye(k) * noise / (_PRIOR_SPREAD / k) ** 2
    estimated = (prior + np.linalg.solve(system, directions @ move)).clip(_LEAST_PRIOR / k)
    return estimated / estimated.sum()


def priors_from_logits(logits: np.ndarray, held_out: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The likeliest priors if no class moved, shrunk to `prior` as far as noise explains them.

    `logits` are the target's and `held_out` the source's. Both assume equal priors.
    """
    k, sizes = len(prior), np.array([[len(logits)], [len(held_out)]])
    counts = np.array(
        [np.bincount((each + np.log(prior)).argmax(1), minlength=k) for each in (logits, held_out)]
    )
    counts = counts[:, counts.any(axis=0)]
    expected = sizes * counts.sum(axis=0) / sizes.sum()
    pearson, freedom = (np.square(counts - expected) / expected).sum(), counts.shape[1] - 1
    trust = 1 - (freedom + 2 * np.sqrt(2 * freedom)) / pearson if pearson else 0.0
    if trust <= 0:
        return prior
    odds, estimated = np.exp(logits - logits.max(axis=1, keepdims=True)), prior
    for _ in range(_ROUNDS):
        current = estimated.astype(odds.dtype)
        with np.errstate(invalid="ignore"):  # All is positive, but BLAS can raise a stray flag.
            estimated = (current * (1 / (odds @ current) @ odds) + prior) / (len(logits) + 1)
    return prior + trust * (estimated - prior)
