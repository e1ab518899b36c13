"""A model, and what it predicts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ferryman.classifiers.decision import DecisionFunction
from ferryman.core.composite import Composite
from ferryman.core.embedding_files import holds_embeddings
from ferryman.core.embeddings import Embeddings, check_space, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import silenced
from ferryman.core.settings import Settings
from ferryman.data.composites import Provenance
from ferryman.data.images import ImageSet
from ferryman.data.memory import as_array
from ferryman.data.sources import LabelUse, Source, open_sources
from ferryman.embedding.features import FeatureExtractor
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.quantification import Confusion
from ferryman.stats.vectors import row_blocks, softmax

if TYPE_CHECKING:
    from ferryman.classifiers.few_labels import FewLabelClassifier


@dataclass(frozen=True, eq=False)
class Predictions:
    """A model's predictions for `n` images, in the order of the images.

    Attributes
    ----------
    ids : list of str
        The name of each image. For an image in memory it is its position.
    labels : list of str
        The predicted class of each image.
    confidence : ndarray of shape (n,)
        The probability of that class.
    probabilities : ndarray of shape (n, k), or None
        The probability of every class. It is None only if `predict` wrote a file, and there were
        more than 20 million probabilities.
    classes : list of str
        The classes, in the order of the columns of `probabilities`.
    novel : ndarray of shape (n,), or None
        Whether each image is unlike all of the classes. It is None unless Ferryman fitted the
        model.
    review : ndarray of shape (n,), or None
        Whether a person should check each prediction. It is None unless the model was fitted with
        `max_error`.
    """

    ids: list[str]
    labels: list[str]
    confidence: np.ndarray
    probabilities: np.ndarray | None
    classes: list[str]
    novel: np.ndarray | None = None
    review: np.ndarray | None = None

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
            arrays = [getattr(part, name) for part in parts]
            return None if any(each is None for each in arrays) else np.concatenate(arrays)

        return cls(
            [each for part in parts for each in part.ids],
            [each for part in parts for each in part.labels],
            joined("confidence"),
            joined("probabilities"),
            parts[0].classes,
            joined("novel"),
            joined("review"),
        )

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        first = zip(self.labels[:3], self.confidence, strict=False)
        shown = [f"{label!r} {confidence:.0%}" for label, confidence in first]
        rest = [f"and {len(self) - 3:,} more"] if len(self) > 3 else []
        return f"Predictions({', '.join(shown + rest)})"


@dataclass(frozen=True, eq=False)
class Model:
    """An image classifier in memory: its preprocessing, its encoder and a calibrated classifier.

    `load_model` returns one. It can be pickled, and several threads may use it at once.

    Attributes
    ----------
    classes : list of str
        The classes that it can predict.
    method : str
        The method that `fit` chose.
    estimator : FewLabelClassifier
        The classifier alone, as a scikit-learn estimator that takes embeddings.

    Examples
    --------
    >>> model = ferryman.load_model(ferryman.fit("photos", encoder="run", out="model"))
    >>> model.classes
    ['ant', 'bee', 'cat']
    """

    name: str
    classes: list[str]
    method: str
    classifier: DecisionFunction
    detector: NoveltyDetector
    meta: dict[str, Any]  # Of the embeddings that it was fitted on.
    record: TrainingRecord | None = None  # The first release stored none.
    # The folder that holds its encoder, and that encoder once it is loaded.
    encoder_folder: Path | None = None
    extractor: FeatureExtractor | None = field(default=None, repr=False)
    review_below: float | None = None  # A confidence.
    confusion: Confusion | None = None

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.classes):,} classes)"

    def predict(self, images: Any) -> Predictions:
        """Classify one image or many, in memory. It writes no file and shows no progress.

        Parameters
        ----------
        images : image, list of images, batch, folder or embeddings
            An image is a path, a Pillow image, an array or a tensor. Embeddings are what `embed`
            returned or wrote, or an array of floats with shape (d,) or (n, d).

        Returns
        -------
        Predictions
            It has one entry per image, also for a single image.

        Examples
        --------
        >>> model = ferryman.load_model(ferryman.fit("photos", encoder="run", out="model"))
        >>> model.predict(torch.rand(3, 48, 64)).probabilities.shape
        (1, 3)
        """
        data = self._opened(images)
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
            ids = _ids_of(data, len(vectors))
        return Predictions._joined([*self._classified(ids, vectors)])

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

    @property
    def layer(self) -> str:
        return self.meta.get("layer", "backbone")

    @property
    def provenance(self) -> Provenance | None:
        return Provenance.of(self.name, self.meta)

    @property
    def encoder(self) -> Any:
        """Its encoder as a verb takes one, or None."""
        return self.extractor.network.as_encoder() if self.extractor else self.encoder_folder

    def _with_encoder_loaded(self, device: str | None) -> "Model":
        if self.encoder_folder is None:
            return self
        composite = self.provenance.composite if self.provenance else Composite()
        extractor = FeatureExtractor(self.encoder_folder, composite, self.layer, device)
        if extractor.width != self.width:
            raise FerrymanError(
                f"The encoder in {self.name} gives {extractor.width} values per image, but its "
                f"classifier takes {self.width}. Restore the folder, or fit the model again."
            )
        return replace(self, extractor=extractor)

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
        review = None if least is None else novel | (found.confidence < least)
        return replace(found, novel=novel, review=review)

    def _opened(self, given: Any) -> Any:
        """Embeddings, or whatever the extractor is to make sense of."""
        if isinstance(embedded := getattr(given, "data", None), Embeddings):
            return embedded
        if isinstance(given, str | os.PathLike):
            if not (Path(given).is_dir() or holds_embeddings(Path(given))):
                return given
            with silenced():
                source = Source(given, label_use=LabelUse.UNREAD)
                return open_sources(Settings(), source, model=self.provenance)[0]
        if getattr(given, "ndim", None) in (1, 2) and (array := as_array(given)).dtype.kind == "f":
            if array.shape[-1] != self.width:
                raise FerrymanError(
                    f"An array of floats with shape {array.shape} is taken as embeddings, but the "
                    f"model {self.name} takes {self.width} values per image. If it is one "
                    "greyscale image, pass array[..., None]."
                )
            return from_arrays({"embeddings": np.atleast_2d(array)}, "The array")
        return given


def _ids_of(images: Any, n: int) -> list[str]:
    if isinstance(images, ImageSet):
        return images.ids
    items = images if isinstance(images, list | tuple) else [images]
    if len(items) == n and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return [str(row) for row in range(n)]
