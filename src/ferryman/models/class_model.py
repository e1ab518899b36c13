"""The model that gives each image one class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ferryman.classifiers.decision import DecisionFunction
from ferryman.models.model import Arrays
from ferryman.models.predictions import Predictions
from ferryman.models.vector_model import VectorModel
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.quantification import Confusion
from ferryman.stats.vectors import row_blocks

if TYPE_CHECKING:
    from ferryman.classifiers.few_labels import FewLabelClassifier

CLASSIFIER_FILE, ERRORS_FILE = "classifier.safetensors", "confusion.safetensors"


@dataclass(frozen=True)
class Tile:
    """The usual `side` of a model's training images, and the size of their pixels in metres."""

    side: int
    pixel_size: float | None


@dataclass(frozen=True, eq=False, repr=False)
class ClassModel(VectorModel):
    task: ClassVar[str] = "classes"
    classifier: DecisionFunction
    detector: NoveltyDetector
    review_below: float | None = None  # A confidence.
    confusion: Confusion | None = None
    tile: Tile | None = None

    @property
    def estimator(self) -> "FewLabelClassifier":
        from ferryman.classifiers.few_labels import FewLabelClassifier

        estimator = FewLabelClassifier()
        estimator.classes_, estimator.function_ = np.array(self.classes), self.classifier
        estimator.method_, estimator.n_features_in_ = self.method, self.width
        return estimator

    @property
    def width(self) -> int:
        return self.classifier.width

    def _on_vectors(self, ids: list[str], vectors: np.ndarray) -> Predictions:
        return Predictions._joined([*self._classified(ids, vectors)])

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        stated: dict[str, Any] = {"reach": self.detector.radius}
        files = {CLASSIFIER_FILE: self._arrays()}
        if self.review_below is not None:
            stated["review_below"] = self.review_below
        if self.tile:
            stated["tile"] = vars(self.tile)
        return stated, files | ({ERRORS_FILE: vars(self.confusion)} if self.confusion else {})

    @staticmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        arrays, k = read(CLASSIFIER_FILE), len(stated["class_names"])
        detector = NoveltyDetector(arrays.pop("class_centres"), float(stated["reach"]))
        found: dict[str, Any] = {"detector": detector, "classifier": DecisionFunction(**arrays)}
        if k != len(arrays["offsets"]):
            raise ValueError("they differ in their number of classes")
        if "review_below" in stated:
            found["review_below"] = float(stated["review_below"])
        if "tile" in stated:
            found["tile"] = Tile(**stated["tile"])
        if errors := read(ERRORS_FILE):
            counts = errors["counts"].reshape(k, k)
            found["confusion"] = Confusion(counts, errors["correlation"].item())
        return found

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.classifier.arrays() | {"class_centres": self.detector.class_centres}

    def _classified(self, ids: list[str], vectors: np.ndarray) -> Iterator[Predictions]:
        for block in row_blocks(len(vectors), max(self.width, len(self.classes))):
            found = Predictions._of(
                ids[block], self.classifier.logits(vectors[block]), self.classes
            )
            yield self._flagged(found, vectors[block])

    def _flagged(self, found: Predictions, vectors: np.ndarray) -> Predictions:
        novel, least = self.detector.is_novel(vectors), self.review_below
        review = None if least is None else novel | (np.asarray(found.confidence) < least)
        return replace(found, novel=novel, review=review)
