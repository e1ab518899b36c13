"""A fitted classifier as plain arrays, to be stored, exported and run without scikit-learn."""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.stats.neighbours import nearest, vote_fractions
from ferryman.stats.vectors import normalised, row_blocks
from ferryman.stats.whitening import Projection


@dataclass(frozen=True, eq=False)
class DecisionFunction:
    """The logits are `features @ weights + offsets`, with one column per class.

    The features are the embeddings themselves. With `centre` and `axes` they are that projection
    of the embeddings' directions, and with a `bank` the votes of the nearest rows in it.
    """

    weights: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray | None = None
    axes: np.ndarray | None = None
    bank: np.ndarray | None = None
    bank_labels: np.ndarray | None = None
    n_neighbours: int = 5

    @property
    def width(self) -> int:
        """That of the embeddings that it takes."""
        if self.bank is not None:
            return self.bank.shape[1]
        return len(self.weights if self.axes is None else self.axes)

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        features = embeddings
        if self.centre is not None and self.axes is not None:
            features = Projection(self.centre, self.axes)(normalised(embeddings))
        elif self.bank is not None and self.bank_labels is not None:
            found = nearest(embeddings, self.bank, self.n_neighbours)[1]
            features = vote_fractions(self.bank_labels[found], len(self.weights))
        return features @ self.weights + self.offsets

    def predict(self, embeddings: np.ndarray) -> np.ndarray:
        """The column of each row's largest logit. Ties go to the first."""
        blocks = row_blocks(len(embeddings), len(self.offsets))
        return np.concatenate([self.logits(embeddings[block]).argmax(axis=1) for block in blocks])

    def scaled(self, factor: float) -> "DecisionFunction":
        return replace(self, weights=self.weights * factor, offsets=self.offsets * factor)

    def among(self, columns: np.ndarray, n_classes: int) -> "DecisionFunction":
        """With its classes at these `columns`. The other classes are never predicted."""
        weights, offsets = np.zeros((len(self.weights), n_classes)), np.full(n_classes, -np.inf)
        weights[:, columns], offsets[columns] = self.weights, self.offsets
        labels = self.bank_labels
        if labels is not None:  # The stored format has one row of weights per class.
            labels, votes, weights = columns[labels], weights, np.zeros((n_classes, n_classes))
            weights[columns] = votes
        return replace(self, weights=weights, offsets=offsets, bank_labels=labels)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
