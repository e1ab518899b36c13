"""A finished classifier as plain arrays, which can be stored and exported."""

from dataclasses import dataclass, fields

import numpy as np

from ferryman.stats.neighbours import nearest, vote_shares
from ferryman.stats.vectors import normalised
from ferryman.stats.whitening import Projection

NEIGHBOURS = 5


@dataclass(frozen=True)
class Classifier:
    """Logits are `features @ weights + offsets`, and calibrated.

    The features are the embeddings themselves; or, with `centre` and `axes`, that projection of
    their directions; or, with a `bank`, the shares of votes among their nearest rows of it.
    """

    weights: np.ndarray
    offsets: np.ndarray
    centre: np.ndarray | None = None
    axes: np.ndarray | None = None
    bank: np.ndarray | None = None
    bank_labels: np.ndarray | None = None

    def logits(self, embeddings: np.ndarray) -> np.ndarray:
        features = embeddings
        if self.centre is not None and self.axes is not None:
            features = Projection(self.centre, self.axes)(normalised(embeddings))
        elif self.bank is not None and self.bank_labels is not None:
            found = nearest(embeddings, self.bank, NEIGHBOURS)[1]
            features = vote_shares(self.bank_labels[found], len(self.offsets))
        return features @ self.weights + self.offsets

    def arrays(self) -> dict[str, np.ndarray]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: values for name, values in named if values is not None}
