"""The classifier of a sitting: self-trained ridge regression, which refits in a moment."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.few_labels import RIDGE_INVERSE_TEMPERATURE
from ferryman.classifiers.self_training import MOST_CLASSES, Examples, Ridge, self_train
from ferryman.core.labels import UNLABELLED, encode_labels
from ferryman.labelling.active.space import Space
from ferryman.stats.vectors import row_blocks, softmax

_HALF_WAY = 25  # With this many labels a class, its own guesses count half as much as at first.


@dataclass(frozen=True)
class Learnt:
    """`points @ weights` are logits for `classes`."""

    classes: list[str]
    weights: np.ndarray

    def chances(self, points: np.ndarray) -> np.ndarray:
        return softmax(points @ self.weights)

    def answers(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's class by name, and the chance of that."""
        blocks = (self.chances(points[b]) for b in row_blocks(len(points), len(self.classes)))
        best, chance = zip(*((p.argmax(axis=1), p.max(axis=1)) for p in blocks), strict=True)
        return np.array(self.classes, object)[np.concatenate(best)], np.concatenate(chance)


def learn(space: Space, taught: Mapping[int, str]) -> Learnt | None:
    """None until there are two classes."""
    rows, (labels, classes) = np.fromiter(taught, int), encode_labels(taught.values())
    if (k := len(classes)) < 2:
        return None
    start = Ridge(Examples.balanced(space.points[rows], labels), k)
    weights = start.weights
    if k <= MOST_CLASSES:
        known = np.full(len(space), UNLABELLED)
        known[rows] = labels
        share = 0.5 / (1 + (len(rows) / k / _HALF_WAY) ** 2)
        weights = self_train(
            start, space.sampled, space.graph, known[space.sample], RIDGE_INVERSE_TEMPERATURE, share
        )
    return Learnt(classes, (RIDGE_INVERSE_TEMPERATURE * weights).astype(np.float32))
