"""The model that gives each image one class."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ferryman.classifiers.decision import DecisionFunction
from ferryman.core.embeddings import Embeddings, check_space, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.data.memory import as_array
from ferryman.models.model import Arrays, Model, ids_of
from ferryman.models.predictions import Predictions
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.quantification import Confusion
from ferryman.stats.vectors import row_blocks

if TYPE_CHECKING:
    from ferryman.classifiers.few_labels import FewLabelClassifier

CLASSIFIER_FILE, ERRORS_FILE = "classifier.safetensors", "confusion.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class ClassModel(Model):
    task: ClassVar[str] = "classes"
    classifier: DecisionFunction
    detector: NoveltyDetector
    review_below: float | None = None  # A confidence.
    confusion: Confusion | None = None

    @property
    def estimator(self) -> "FewLabelClassifier":
        from ferryman.classifiers.few_labels import FewLabelClassifier

        estimator = FewLabelClassifier()
        estimator.classes_, estimator.function_ = np.array(self.classes), self.classifier
        estimator.method_, estimator.n_features_in_ = self.method, self.width
        return estimator

    @property
    def width(self) -> int:
        return self.detector.class_centres.shape[1]

    def _predicted(self, data: Any) -> Predictions:
        if isinstance(data, Embeddings):
            self._check(data)
            ids, vectors = data.ids, data.embeddings
        elif self.extractor is None:
            raise FerrymanError(
                f"The model {self.name} was fitted on embeddings and has no encoder, so it cannot "
                "take images. Pass embeddings, or fit it again with the encoder that made them."
            )
        else:
            vectors = self.extractor(data).vectors
            ids = ids_of(data, len(vectors))
        return Predictions._joined([*self._classified(ids, vectors)])

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        stated, files = {"reach": self.detector.radius}, {CLASSIFIER_FILE: self._arrays()}
        if self.review_below is not None:
            stated["review_below"] = self.review_below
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
        if errors := read(ERRORS_FILE):
            counts = errors["counts"].reshape(k, k)
            found["confusion"] = Confusion(counts, errors["correlation"].item())
        return found

    def _with_encoder_loaded(self, device: str | None) -> Self:
        loaded = super()._with_encoder_loaded(device)
        if loaded.extractor and (width := loaded.extractor.width) != self.width:
            raise FerrymanError(
                f"The encoder in {self.name} gives {width} values per image, but its classifier "
                f"takes {self.width}. Restore the folder, or fit the model again."
            )
        return loaded

    def _arrays(self) -> dict[str, np.ndarray]:
        return self.classifier.arrays() | {"class_centres": self.detector.class_centres}

    def _check(self, embeddings: Embeddings) -> None:
        check_space(f"The model {self.name}", self.width, self.meta, embeddings)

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

    def _opened(self, given: Any) -> Any:
        if getattr(given, "ndim", None) in (1, 2) and (array := as_array(given)).dtype.kind == "f":
            if array.shape[-1] != self.width:
                raise FerrymanError(
                    f"An array of floats with shape {array.shape} is taken as embeddings, but the "
                    f"model {self.name} takes {self.width} values per image. If it is one "
                    "greyscale image, pass array[..., None]."
                )
            return from_arrays({"embeddings": np.atleast_2d(array)}, "The array")
        return super()._opened(given)
