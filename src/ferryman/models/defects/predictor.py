"""A model for defects, as `predict`, `audit` and `monitor` run it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ferryman.core.embeddings import EXACT_ENGINE, Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import CROP
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of
from ferryman.data.parallel import readable
from ferryman.embedding.embedder import Embedder
from ferryman.models.defects.model import DefectModel, Inspection
from ferryman.models.defects.patch_store import FULL_PRECISION
from ferryman.models.defects.targets import as_good_or_defect
from ferryman.models.predictor import Batch, Predictor
from ferryman.models.training_record import UNSEEN

_BATCH = 64


class DefectPredictor(Predictor):
    """Its features are the `Inspection.vector`, and its two logits the threshold and the score."""

    def __init__(
        self, model: DefectModel, encoder: Any, settings: Settings, image_size: int | None
    ) -> None:
        if encoder is not None or image_size is not None or settings.resize == CROP:
            raise FerrymanError(
                f"{model.name} finds defects with its own encoder, size and tiles. Leave out "
                "--encoder, --image-size and --resize."
            )
        if settings.fast:
            warn(FULL_PRECISION)
        super().__init__(Embedder(None, replace(settings, fast=False)), model.name)
        self.model, self.record = model, model.record

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        model, scored = self.model, []
        for images in map(self._images, opened):
            found = [*self._inspected(images)]
            arrays = {"embeddings": np.array([each.vector for each in found]), "meta": model.meta}
            data = replace(from_arrays(arrays, images.name), samples=images.samples)
            logits = np.array([(model.threshold, each.score) for each in found])
            data = self.with_own_classes(data, model.classes)
            if not {*classes_of(data)} <= {*model.classes}:  # Its folders are no labels.
                data = data.without_labels()
            scored.append(data.with_logits(logits, model.classes))
        return scored

    def predictions(self, opened: ImagesOrEmbeddings) -> Iterator[Batch]:
        inspected = self._inspected(images := self._images(opened))
        ids = iter(images.ids)
        while found := [*islice(inspected, _BATCH)]:
            vectors = np.array([each.vector for each in found])
            fitted = self.record.recall(vectors) != UNSEEN if self.record else None
            yield Batch(self.model._judged([*islice(ids, len(found))], found), EXACT_ENGINE, fitted)

    def with_own_classes(self, data: Any, classes: list[str]) -> Any:
        return as_good_or_defect(data, self.model.normal, self.model.kinds)

    @cached_property
    def loaded(self) -> DefectModel:
        model = self.model
        return (
            model if model.extractor else model._with_encoder_loaded(self.embedder.settings.device)
        )

    def _images(self, data: ImagesOrEmbeddings) -> ImageSet:
        try:
            images = replace(images_of(data), name=data.name)
        except FerrymanError as error:
            raise FerrymanError(f"{error} {self.name} looks at images: pass those.") from error
        images = readable(images, self.embedder.settings.skip_unreadable)
        warn(*images.warnings)
        return images

    def _inspected(self, images: ImageSet) -> Iterator[Inspection]:
        with progress("Inspecting", len(images)) as report:
            for done, each in enumerate(self.loaded._inspected(images), 1):
                report(done)
                yield each
