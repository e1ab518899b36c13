"""What the models of all tasks have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ferryman.core.addresses import Address, Place, place_of
from ferryman.core.composite import Composite
from ferryman.core.embedding_files import holds_embeddings
from ferryman.core.embeddings import Embeddings
from ferryman.core.progress import silenced
from ferryman.core.settings import Settings
from ferryman.data.composites import Provenance
from ferryman.data.images import ImageSet
from ferryman.data.sources import LabelUse, Source, open_sources
from ferryman.embedding.features import FeatureExtractor
from ferryman.models.predictions import Predictions
from ferryman.models.training_record import TrainingRecord

if TYPE_CHECKING:
    from ferryman.classifiers.few_labels import FewLabelClassifier

Arrays = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Model(ABC):
    """A fitted model in memory: its preprocessing, its encoder, and a classifier or a detector.

    `load_model` returns one. It can be pickled, and several threads may use it at once.

    Attributes
    ----------
    task : {'classes', 'tags', 'defects', 'map'}
        What it was fitted for.
    classes : list of str
        The classes or tags that it can predict.
    method : str
        The method that `fit` chose.
    estimator : FewLabelClassifier
        For classes, the classifier alone, as a scikit-learn estimator that takes embeddings.
    threshold : float or None
        For defects, the score above which an image fails.

    Examples
    --------
    >>> model = ferryman.load_model(ferryman.fit("photos", encoder="run", out="model"))
    >>> model.classes
    ['ant', 'bee', 'cat']
    """

    task: ClassVar[str]
    name: str
    classes: list[str]
    method: str
    meta: dict[str, Any]  # Of the embeddings that it was fitted on.
    _: KW_ONLY
    record: TrainingRecord | None = None  # The first release stored none.
    # The folder that holds its encoder, and that encoder once it is loaded.
    encoder_folder: Path | None = None
    extractor: FeatureExtractor | None = None
    threshold: float | None = None

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.classes):,} classes)"

    def predict(self, images: Any) -> Predictions:
        """Predict for one image or many, in memory. It writes no file and shows no progress.

        Parameters
        ----------
        images : image, list of images, batch, folder or embeddings
            An image is a path, a Pillow image, an array or a tensor. Embeddings are what `embed`
            returned or wrote, or an array of floats with shape (d,) or (n, d). A model for
            defects or maps takes only images.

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
        return self._predicted(self._opened(images))

    @property
    def estimator(self) -> "FewLabelClassifier":
        raise AttributeError(f"{self.name} is for {self.task}, and has no scikit-learn estimator.")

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

    @abstractmethod
    def _predicted(self, data: Any) -> Predictions: ...

    @abstractmethod
    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        """What its task adds to model.json, and the arrays of each of its files."""

    @staticmethod
    @abstractmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        """The reverse of `_stored`. `read` gives no arrays for a file that is absent."""

    def _with_encoder_loaded(self, device: str | None) -> Self:
        if self.encoder_folder is None:
            return self
        composite = self.provenance.composite if self.provenance else Composite()
        extractor = FeatureExtractor(self.encoder_folder, composite, self.layer, device)
        return replace(self, extractor=extractor)

    def _opened(self, given: Any) -> Any:
        """Embeddings, or whatever the extractor is to make sense of."""
        if isinstance(embedded := getattr(given, "data", None), Embeddings):
            return embedded
        if isinstance(given, str | os.PathLike):
            if _is_one_image(place_of(given)):
                return given
            with silenced():
                source = Source(given, label_use=LabelUse.UNREAD)
                return open_sources(Settings(), source, model=self.provenance)[0]
        return given


def _is_one_image(place: Place) -> bool:
    if isinstance(place, Address):
        return place.suffix.lower() not in (".npz", ".parquet") and place.is_file()
    return not (place.is_dir() or holds_embeddings(place))


def ids_of(images: Any, n: int) -> list[str]:
    if isinstance(images, ImageSet):
        return images.ids
    items = images if isinstance(images, list | tuple) else [images]
    if len(items) == n and all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return [str(row) for row in range(n)]
