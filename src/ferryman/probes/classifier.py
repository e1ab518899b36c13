"""A finished classifier as plain arrays, which can be stored and exported."""

from dataclasses import dataclass, fields

import numpy as np

from ferryman.stats.alignment import Frame
from ferryman.stats.neighbours import nearest, vote_shares
from ferryman.stats.vectors import class_means, normalised, squared_distances

NEIGHBOURS = 5
_KNOWN_SHARE = 0.975


@dataclass(frozen=True)
class Classifier:
    """Logits are `features @ weights + offsets`, and calibrated.

    The features are the embeddings themselves; or, with `centre` and `axes`, their directions seen
    through that frame; or, with a `bank`, the shares of votes among their nearest rows of it.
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
            features = Frame(self.centre, self.axes)(normalised(embeddings))
        elif self.bank is not None and self.bank_labels is not None:
            found = nearest(embeddings, self.bank, NEIGHBOURS)[1]
            features = vote_shares(self.bank_labels[found], len(self.offsets))
        return features @ self.weights + self.offsets

    def arrays(self) -> dict[str, np.ndarray]:
        named = ((field.name, getattr(self, field.name)) for field in fields(self))
        return {name: values for name, values in named if values is not None}


@dataclass(frozen=True)
class Territory:
    """An image is novel if its direction lies further than `reach` from every class's centre."""

    class_centres: np.ndarray
    reach: float

    @classmethod
    def around(cls, embeddings: np.ndarray, labels: np.ndarray) -> "Territory":
        points, counts = normalised(embeddings), np.bincount(labels)
        centres = class_means(points, labels, len(counts))
        size = counts[labels]
        # The distance that each point would have had if it had been left out of its centre.
        own = np.linalg.norm(points - centres[labels], axis=1) * size / np.maximum(1, size - 1)
        own, centres = own[size > 1], centres[counts > 0]
        if len(own) < 4:
            return cls(centres, float(np.sqrt(squared_distances(centres, centres).max())))
        # Tukey's fence holds even if the unlabelled images include many novel ones.
        lower, upper, most = np.quantile(own, [0.25, 0.75, _KNOWN_SHARE], method="higher")
        return cls(centres, float(min(most, upper + 3 * (upper - lower))) + 1e-5)

    def is_novel(self, embeddings: np.ndarray) -> np.ndarray:
        distances = squared_distances(normalised(embeddings), self.class_centres)
        return distances.min(axis=1) > self.reach**2
