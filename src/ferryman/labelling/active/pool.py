"""The images to choose from, and the classifier that their labels give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.priors import priors_from_counts
from ferryman.classifiers.decision import DecisionFunction
from ferryman.classifiers.self_training import MOST_CLASSES
from ferryman.classifiers.semi_supervised import RIDGE_INVERSE_TEMPERATURE, WhitenedSpace
from ferryman.core.labels import UNLABELLED, encode_labels
from ferryman.stats.vectors import row_blocks, softmax


@dataclass(frozen=True)
class PoolClassifier:
    """Its methods take the pool's `points`, which are already projected."""

    classes: list[str]
    function: DecisionFunction

    def probabilities(self, points: np.ndarray) -> np.ndarray:
        weights, offsets = self.function.weights, self.function.offsets
        return softmax(points @ weights.astype(np.float32) + offsets.astype(np.float32))

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The name of each point's class, and its probability."""
        blocks = (self.probabilities(points[b]) for b in row_blocks(len(points), len(self.classes)))
        best, confidence = zip(*((p.argmax(axis=1), p.max(axis=1)) for p in blocks), strict=True)
        return np.array(self.classes, object)[np.concatenate(best)], np.concatenate(confidence)


class Pool(WhitenedSpace):
    """It is whitened once, before any label, so that each new label takes only a moment."""

    def __init__(self, embeddings: np.ndarray, seed: int) -> None:
        super().__init__(embeddings, seed)
        self.embeddings, self.seed = embeddings, seed

    def fit(
        self, given: Mapping[int, str], weights: Sequence[float] | float = 1.0
    ) -> PoolClassifier | None:
        """Self-trained ridge regression. It is None until there are two classes."""
        labels, classes = encode_labels(given.values())
        if len(classes) < 2:
            return None
        known, each = np.full(len(self), UNLABELLED), np.ones(len(self))
        known[[*given]], each[[*given]] = labels, weights
        k, priors = len(classes), priors_from_counts(np.bincount(labels, each[[*given]]))
        function = self.fit_ridge(known, k, k <= MOST_CLASSES, sample_weight=each, priors=priors)
        return PoolClassifier(classes, function.scaled(RIDGE_INVERSE_TEMPERATURE))
