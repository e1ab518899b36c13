"""The losses of the shift paper: hinge and logistic, over contrastive tuples and over tasks.

Each expectation is enumerated on small inputs and sampled on large ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np

from ferryman.stats.vectors import IN_CACHE, row_blocks
from ferryman.theory.points import LabelledPoints

_MOST_ENUMERATED_TUPLES, _SAMPLED_TUPLES = 1_000_000, 60_000
_MOST_ENUMERATED_TASKS = _SAMPLED_TASKS = 400


class Expectation(NamedTuple):
    """A mean and its standard error, which is 0 if every case was enumerated."""

    value: float
    error: float


@dataclass(frozen=True)
class MarginLoss:
    """A loss ℓ of a vector of margins. An infinite margin stands for a removed negative."""

    value: Callable[[np.ndarray], np.ndarray]  # Reduces the last axis.
    slope: Callable[[np.ndarray], np.ndarray]  # The derivative, for single margins.
    lipschitz: float


# The logistic loss is in bits, since the bounds need ℓ(0) = 1.
LOSSES = {
    "hinge": MarginLoss(
        value=lambda margins: np.maximum(0, 1 - margins.min(axis=-1)),
        slope=lambda margins: -(margins < 1).astype(float),
        lipschitz=1.0,
    ),
    "logistic": MarginLoss(
        value=lambda margins: np.logaddexp.reduce(-margins, axis=-1, initial=0.0) / np.log(2),
        slope=lambda margins: (np.tanh(margins / 2) - 1) / (2 * np.log(2)),
        lipschitz=1 / np.log(2),
    ),
}


@dataclass(frozen=True)
class Tuples:
    """Draws of an anchor z, a positive z⁺ from its class, and k negatives z⁻ from all classes."""

    margins: np.ndarray  # z·z⁺ − z·z⁻, of shape (draws, k).
    collides: np.ndarray  # Which negatives are of the anchor's class.
    weights: np.ndarray
    exact: bool

    def mean_loss(self, loss: MarginLoss) -> Expectation:
        return self._mean(loss.value(self.margins), np.ones(len(self.margins), bool))

    def without_collisions(self, loss: MarginLoss) -> Expectation:
        """The mean loss with same-class negatives removed, over the draws that keep a negative."""
        values = loss.value(np.where(self.collides, np.inf, self.margins))
        return self._mean(values, ~self._all_collide)

    def only_collisions(self, loss: MarginLoss) -> Expectation:
        """The mean loss over the draws whose points are all of one class."""
        return self._mean(loss.value(self.margins), self._all_collide)

    @property
    def _all_collide(self) -> np.ndarray:
        return self.collides.sum(axis=1) == self.collides.shape[1]

    def _mean(self, values: np.ndarray, kept: np.ndarray) -> Expectation:
        if not kept.any():
            return Expectation(np.nan, np.nan)
        values = values[kept]
        error = 0.0 if self.exact else values.std() / np.sqrt(len(values))
        return Expectation(float(np.average(values, weights=self.weights[kept])), float(error))


def draw_tuples(source: LabelledPoints, negatives: int, seed: int) -> Tuples:
    """Every tuple with its weight if there are few enough, and otherwise a seeded sample."""
    n, labels = len(source), source.labels
    exact = float(source.counts @ source.counts) * float(n) ** negatives <= _MOST_ENUMERATED_TUPLES
    if exact:
        pairs = np.argwhere(labels[:, None] == labels)
        which, *others = np.indices((len(pairs), *[n] * negatives)).reshape(negatives + 1, -1)
        anchors, partners = pairs[which, 0], np.column_stack([pairs[which, 1], *others])
        products = source.dot(source.points.astype(float))[anchors[:, None], partners]
        weights = 1 / source.counts[labels[anchors]]
    else:
        anchors, partners = _sampled_tuples(source, negatives, np.random.default_rng(seed))
        blocks = row_blocks(len(anchors), (negatives + 2) * source.points.shape[1], IN_CACHE)
        products = np.concatenate(
            [
                np.einsum("nd,nkd->nk", source.points[anchors[b]], source.points[partners[b]])
                for b in blocks
            ]
        ).astype(float)
        weights = np.ones(len(anchors))
    collides = labels[partners[:, 1:]] == labels[anchors, None]
    return Tuples(products[:, :1] - products[:, 1:], collides, weights, exact)


def _sampled_tuples(
    source: LabelledPoints, negatives: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the anchors, and for each the rows of its positive and then its negatives."""
    anchors = rng.integers(len(source), size=_SAMPLED_TUPLES)
    classes = source.labels[anchors]
    starts = source.counts.cumsum() - source.counts
    within = (rng.random(_SAMPLED_TUPLES) * source.counts[classes]).astype(int)
    positives = np.concatenate(source.rows)[starts[classes] + within]
    others = rng.integers(len(source), size=(_SAMPLED_TUPLES, negatives))
    return anchors, np.column_stack([positives, others])


def unsupervised_losses(
    single: Tuples, several: Tuples, loss: MarginLoss, tau: float
) -> dict[str, Expectation]:
    """The contrastive losses, from tuples with a `single` negative and with `several`."""
    same, different = single.only_collisions(loss), single.without_collisions(loss)
    # Joining the two parts with the known τ has less sampling error than the plain mean.
    joined = Expectation(
        tau * same.value + (1 - tau) * different.value,
        float(np.hypot(tau * same.error, (1 - tau) * different.error)),
    )
    return {
        "un_loss": joined,
        "un_loss_diff": different,
        "un_loss_same": same,
        "un_loss_k": several.mean_loss(loss),
        "un_loss_diff_k": several.without_collisions(loss),
    }


def task_loss(
    source: LabelledPoints, means: np.ndarray, loss: MarginLoss, negatives: int, seed: int
) -> Expectation:
    """The mean classifier's loss over random tasks: the left side of Theorem B.1.

    A task is the set of classes among one positive and k negatives that avoid its class.
    """
    priors = source.priors
    scores = cache(lambda label: source.of_class(label) @ means.T)

    def summed_loss(task: Sequence[int]) -> float:
        total = 0.0
        for position, label in enumerate(task):
            own = scores(label)[:, np.array(task)]
            total += loss.value(own[:, [position]] - np.delete(own, position, axis=1)).mean()
        return total

    sizes = range(2, min(negatives + 1, len(source.classes)) + 1)
    if sum(comb(len(source.classes), size) for size in sizes) <= _MOST_ENUMERATED_TASKS:
        tasks = [task for size in sizes for task in combinations(source.classes, size)]
        total = sum(
            _task_probabilities(priors, task, negatives).min() * summed_loss(task) for task in tasks
        )
        return Expectation(float(total / (priors @ (1 - priors) ** negatives)), 0.0)
    values = []
    for drawn in _sampled_tasks(source, negatives, np.random.default_rng(seed)):
        probabilities = _task_probabilities(priors, drawn, negatives)
        values.append(probabilities.min() / probabilities.sum() * summed_loss(drawn))
    return Expectation(float(np.mean(values)), float(np.std(values) / np.sqrt(len(values))))


def _task_probabilities(priors: np.ndarray, task: Sequence[int], negatives: int) -> np.ndarray:
    """For each class of the task: P(it is the positive, and the negatives are just the others)."""
    probabilities = []
    for label in task:
        others = [priors[other] for other in task if other != label]
        covering = sum(  # By inclusion and exclusion.
            (-1) ** (len(others) - size) * sum(subset) ** negatives
            for size in range(1, len(others) + 1)
            for subset in combinations(others, size)
        )
        probabilities.append(priors[label] * covering)
    return np.array(probabilities)


def _sampled_tasks(
    source: LabelledPoints, negatives: int, rng: np.random.Generator
) -> list[list[int]]:
    """Random tasks. Rows are drawn rather than classes, so that class order does not matter."""
    avoided = (1 - source.priors[source.labels]) ** negatives
    positives = rng.choice(len(source), _SAMPLED_TASKS, p=avoided / avoided.sum())
    tasks = []
    for label in source.labels[positives]:
        others = rng.choice(source.labels[source.labels != label], negatives)
        tasks.append([label, *dict.fromkeys(others.tolist())])
    return tasks
