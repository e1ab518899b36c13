"""Zero-shot suggestions from the class names, whose weight falls as labels are added."""

from collections.abc import Callable, Sequence

import numpy as np

from ferryman.labelling.active.pool import PoolClassifier
from ferryman.stats.vectors import softmax

_SHARPNESS = 100.0
_CENTRING = 0.5  # Some names fit every image. But a common class also fits many.


class ZeroShot:
    """`cosines` tells how well a name fits each image."""

    def __init__(self, cosines: Callable[[str], np.ndarray]) -> None:
        self._cosines, self._logits = cosines, dict[str, np.ndarray]()

    def read(self, names: Sequence[str]) -> None:
        """The slow part."""
        for name in (name for name in names if name not in self._logits):
            found = self._cosines(name)
            self._logits[name] = _SHARPNESS * (found - _CENTRING * found.mean())

    def probabilities(
        self, rows: Sequence[int], names: Sequence[str]
    ) -> tuple[list[str], np.ndarray]:
        known = [name for name in names if name in self._logits]
        logits = np.array([self._logits[name][rows] for name in known]).reshape(-1, len(rows))
        return known, softmax(logits.T) if known else logits.T

    def examples(self, missing: Sequence[str], names: Sequence[str], free: np.ndarray) -> list[int]:
        """For each class that has no label yet, the free image that is likeliest to be of it."""
        if not (missing and len(rows := np.flatnonzero(free).tolist())):
            return []
        known, probabilities = self.probabilities(rows, names)
        return [
            rows[probabilities[:, known.index(name)].argmax()] for name in missing if name in known
        ]


def suggested(
    point: np.ndarray, classifier: PoolClassifier | None, n_training: int, by_name: dict[str, float]
) -> dict[str, float]:
    """Each class's probability. Those without a label keep what their names give them."""
    if classifier is None:
        return by_name
    own = dict(zip(classifier.classes, classifier.probabilities(point).tolist(), strict=True))
    if len(by_name) < 2:
        return own
    trust, known = (
        n_training / (n_training + 2 * len(own)),
        sum(by_name.get(name, 0) for name in own),
    )
    return by_name | {c: trust * known * own[c] + (1 - trust) * by_name.get(c, 0) for c in own}
