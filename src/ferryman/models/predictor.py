"""What the verbs need of a model, whoever made it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.data.classes import with_classes_as_in
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.network import Network
from ferryman.models.predictions import Predictions
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.quantification import Confusion


@dataclass(frozen=True)
class Batch:
    """`fitted` tells whether the model was fitted on each image, if the model knows."""

    predictions: Predictions
    engine: str
    fitted: np.ndarray | None = None


class Predictor:
    """Without a model it only embeds, and embedding files keep the logits that they have."""

    def __init__(self, embedder: Embedder, name: str | None = None) -> None:
        self.embedder, self.name = embedder, name
        self.confusion: Confusion | None = None
        self.record: TrainingRecord | None = None
        self.independent = False  # Whether the features come from another network than the logits.
        self.network: Network | None = None  # The classifier, if it takes images itself.

    @property
    def running(self) -> Embedder:
        """The embedder that `predictions` runs."""
        return self.embedder

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        """The features of each, with this classifier's logits."""
        return self.embedder.embed_all(*opened)

    def audited(self, data: Embeddings) -> Embeddings:
        """The part of its embedder's output that `scored` keeps."""
        return data

    def answered(self, opened: ImagesOrEmbeddings) -> Embeddings:
        """As `scored`, for a caller that needs only the logits, which a network always gives."""
        return self.scored(opened)[0]

    def with_own_classes(self, data: ImagesOrEmbeddings, classes: list[str]) -> ImagesOrEmbeddings:
        """The data with its labels named as the model's `classes` are."""
        return with_classes_as_in(classes, data)

    def side(self) -> int | None:
        """The length that the classified images' shorter side is scaled to, if that is known."""
        return side_of(self.embedder)

    def image_size(self, scored: Embeddings) -> int | None:
        """The side of the images that the classifier saw, if that is known."""
        if self.network is None:
            return scored.meta.get("image_size")
        return self.network.preprocessing.image_size if self.network.preprocessing else None

    def unseen_share(self, images: ImageSet | None) -> float | None:
        """Of the pixels, those that the classifier never sees. None if that cannot be told."""
        if images is None or (self.network is None and self.embedder.spec is None):
            return None
        from ferryman.embedding.input_format import unseen_share

        return unseen_share(self.network or self.embedder.network, images)

    def predictions(self, opened: ImagesOrEmbeddings) -> Iterator[Batch]:
        """Batch by batch, so that a set of any size fits into memory."""
        raise NotImplementedError


def side_of(embedder: Embedder) -> int | None:
    wanted = None if embedder.spec is None else embedder.network.preprocessing
    return round(wanted.image_size / wanted.crop_share) if wanted else None
