"""The left side of SHIFT's Theorem B.1: the mean classifier's loss over random tasks."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations
from math import comb

import numpy as np

from ferryman.theory.contrastive import Measured
from ferryman.theory.margin_losses import MarginLoss
from ferryman.theory.side import Side

_MOST_ENUMERATED = _SAMPLES = 400


def task_loss(
    source: Side, rows: np.ndarray, loss: MarginLoss, negatives: int, seed: int
) -> Measured:
    """A task is the set of classes among one positive and k negatives that avoid its class."""
    shares = source.shares
    columns = cache(lambda label: source.of(label) @ rows.T)

    def summed_loss(task: Sequence[int]) -> float:
        total = 0.0
        for position, label in enumerate(task):
            own = columns(label)[:, np.array(task)]
            total += loss.value(own[:, [position]] - np.delete(own, position, axis=1)).mean()
        return total

    sizes = range(2, min(negatives + 1, len(source.classes)) + 1)
    if sum(comb(len(source.classes), size) for size in sizes) <= _MOST_ENUMERATED:
        tasks = [task for size in sizes for task in combinations(source.classes, size)]
        total = sum(
            _probabilities(shares, task, negatives).min() * summed_loss(task) for task in tasks
        )
        return float(total / (shares @ (1 - shares) ** negatives)), 0.0
    values = []
    for drawn in _sampled_tasks(source, negatives, np.random.default_rng(seed)):
        probabilities = _probabilities(shares, drawn, negatives)
        values.append(probabilities.min() / probabilities.sum() * summed_loss(drawn))
    return float(np.mean(values)), float(np.std(values) / np.sqrt(len(values)))


def _probabilities(shares: np.ndarray, task: Sequence[int], negatives: int) -> np.ndarray:
    """For each class of the task: P(it is the positive, and the negatives are just the others)."""
    probabilities = []
    for label in task:
        others = [shares[other] for other in task if other != label]
        covering = sum(
            (-1) ** (len(others) - size) * sum(subset) ** negatives
            for size in range(1, len(others) + 1)
            for subset in combinations(others, size)
        )
        probabilities.append(shares[label] * covering)
    return np.array(probabilities)


def _sampled_tasks(source: Side, negatives: int, rng: np.random.Generator) -> list[list[int]]:
    """Rows are drawn rather than classes, so that the classes' order does not matter."""
    avoided = (1 - source.shares[source.labels]) ** negatives
    tasks = []
    for label in source.labels[rng.choice(len(source), _SAMPLES, p=avoided / avoided.sum())]:
        others = rng.choice(source.labels[source.labels != label], negatives)
        tasks.append([label, *dict.fromkeys(others.tolist())])
    return tasks
