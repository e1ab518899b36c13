"""What a model predicts."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from ferryman.models.heat_maps import Box, HeatMaps
from ferryman.stats.vectors import softmax


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's predictions for `n` images, in the order of the images.

    Attributes
    ----------
    ids : list of str
        The name of each image. For an image in memory it is its position.
    labels : list of str
        The predicted class of each image. A model for defects gives its normal class, or 'defect'.
        For tags, it is an image's tags joined by '|', and for a map the scene's commonest class.
    confidence : ndarray of shape (n,), or None
        The probability of that class. A model for defects gives `scores` instead. For tags, it is
        that of the least certain decision, and for a map the mean over its pixels.
    probabilities : ndarray of shape (n, k), or None
        The probability of every class or tag, or for a map each class's share of the scene. It is
        None for defects, and if `predict` wrote a file and there were more than 20 million.
    classes : list of str
        The classes, in the order of the columns of `probabilities`.
    novel : ndarray of shape (n,), or None
        Whether each image is unlike all of the classes. It is None unless the model is a
        classifier that Ferryman fitted.
    review : ndarray of shape (n,), or None
        Whether a person should check each prediction. It is None unless the model was fitted with
        `max_error`.
    scores : ndarray of shape (n,), or None
        For defects, how unusual each image is. It fails if that exceeds the model's `threshold`.
    maps : sequence of ndarray, or None
        For defects, each image's heat map, with the image's height and width, on the scale of the
        scores. For a map, each pixel is 1 + its class's position in `classes`, and 0 where there is
        no data. `predict` gives those only with `maps`, and gives no heat maps if it runs in parts.
    boxes : list of list of tuple, or None
        For defects, the left, top, right and bottom of each unusual region of a failed image, in
        its pixels. The worst region comes first.
    tags : list of list of str, or None
        For tags, those of each image whose probability is above the tag's threshold.
    """

    ids: list[str]
    labels: list[str]
    confidence: np.ndarray | None
    probabilities: np.ndarray | None
    classes: list[str]
    novel: np.ndarray | None = None
    review: np.ndarray | None = None
    scores: np.ndarray | None = None
    maps: Sequence[np.ndarray] | None = None
    boxes: list[list[Box]] | None = None
    tags: list[list[str]] | None = None

    @classmethod
    def _of(cls, ids: list[str], logits: np.ndarray, classes: list[str]) -> "Predictions":
        probabilities = softmax(logits.astype(float))
        labels = [classes[column] for column in logits.argmax(axis=1)]
        return cls(ids, labels, probabilities.max(axis=1), probabilities, classes)

    @classmethod
    def _joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        if len(parts) == 1:
            return parts[0]

        def joined(name: str) -> Any:
            values = [getattr(part, name) for part in parts]
            if any(each is None for each in values):
                return None
            if isinstance(values[0], HeatMaps):
                return HeatMaps([each for maps in values for each in maps.coarse])
            if isinstance(values[0], list):
                return [each for items in values for each in items]
            return np.concatenate(values)

        names = (each.name for each in fields(cls) if each.name != "classes")
        return cls(classes=parts[0].classes, **{name: joined(name) for name in names})

    def _figures(self, most: int) -> tuple[str, list[str]]:
        """What goes with the labels, and its first values as text."""
        if self.confidence is None:
            return "score", [f"{each:.2f}" for each in np.asarray(self.scores)[:most]]
        return "confidence", [f"{each:.1%}" for each in self.confidence[:most]]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        first = zip(self.labels, self._figures(3)[1], strict=False)
        shown = [f"{label!r} {figure}" for label, figure in first]
        rest = [f"and {len(self) - 3:,} more"] if len(self) > 3 else []
        return f"Predictions({', '.join(shown + rest)})"
