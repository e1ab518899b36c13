"""A model for tags, Ferryman's or the user's own, as the verbs run it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings, engine_of
from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.labels import spelt_as
from ferryman.core.tags import Tags
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.embedding.embedder import Embedder
from ferryman.models.predictor import Batch, Predictor
from ferryman.models.tags.model import TagModel, tagged
from ferryman.models.training_record import UNSEEN


class TagPredictor(Predictor):
    """The logits of `inner` are read as independent. A user's own model has the threshold 0.5."""

    def __init__(self, inner: Predictor, model: TagModel | None = None) -> None:
        super().__init__(inner.embedder, inner.name)
        self._inner, self.model, self.network = inner, model, inner.network
        self.record, self.independent = inner.record, inner.independent

    def thresholds(self, n: int) -> np.ndarray:
        return self.model.thresholds if self.model else np.full(n, 0.5)

    @property
    def running(self) -> Embedder:
        return self._inner.running

    def predictions(self, opened: ImagesOrEmbeddings) -> Iterator[Batch]:
        data = self.answered(opened)
        thresholds = self.thresholds(len(names := data.logit_names))
        found = tagged(data.ids, np.asarray(data.logits), names, thresholds)
        fitted = self.held_out(data)[1] if data.samples.labelled.any() else None
        yield Batch(found, engine_of(data.meta), fitted)

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        return self._with_own_tags(self._inner.scored(*opened))

    def answered(self, opened: ImagesOrEmbeddings) -> Embeddings:
        return self._with_own_tags([self._inner.answered(opened)])[0]

    def _with_own_tags(self, found: list[Embeddings]) -> list[Embeddings]:
        """Each gets the model's tags, in the order of its logits."""
        self.record = self._inner.record
        for data in found:
            if data.logits is None:
                raise FerrymanError(f"{data.name} has no logits for its tags. Pass a --model.")
            if (
                (tags := data.samples.tags)
                and tags.known.any()
                and not _shares_a_name(tags, data.logit_names)
            ):
                raise FerrymanError(
                    f"The tags of {data.name} ({listed(tags.names, 4)}) are not the model's "
                    f"({listed(data.logit_names, 4)}). Spell them alike, or give --classes."
                )
        return [
            each.with_tags(each.samples.tags and each.samples.tags.on(each.logit_names))
            for each in found
        ]

    def without_foreign_tags(self, data: ImagesOrEmbeddings) -> ImagesOrEmbeddings:
        """Folders and columns that name none of the model's tags are about something else."""
        names = self.model.classes if self.model else self.network and self.network.class_names
        if (tags := data.samples.tags) and _shares_a_name(tags, names or ()):
            return data
        return replace(data, samples=replace(data.samples, tags=None))

    def held_out(self, data: Embeddings) -> tuple[np.ndarray, np.ndarray]:
        """The logits, from a fit without the image where there is one, and which were fitted on."""
        logits = np.array(data.logits, float)
        if not (self.model and self.record):
            return logits, np.zeros(len(data), bool)
        fitted = (rows := self.record.recall(data.embeddings)) != UNSEEN
        held = self.model.held_out[rows[fitted]]
        logits[fitted] = np.where(np.isfinite(held), held, logits[fitted])
        return logits, fitted

    def side(self) -> int | None:
        return self._inner.side()

    def unseen_share(self, images: ImageSet | None) -> float | None:
        return self._inner.unseen_share(images)


def _shares_a_name(tags: Tags, names: Sequence[str]) -> bool:
    return bool({*spelt_as(tags.names, names)} & {*names})


def estimator_tag_logits(estimator: Any, names: list[str], data: Embeddings) -> np.ndarray:
    """Of scikit-learn's multi-label classifiers, some give a matrix, and some a list of them."""
    try:
        has_probabilities = hasattr(estimator, "predict_proba")
        found = (estimator.predict_proba if has_probabilities else estimator.decision_function)(
            data.embeddings
        )
    except (ValueError, AttributeError) as error:
        raise FerrymanError(
            f"The {type(estimator).__name__} cannot score {data.name} ({cause_of(error)}). Fit it "
            "on embeddings from the same encoder, with a column of 0 and 1 for each tag."
        ) from error
    present = np.column_stack([each[:, -1] for each in found]) if isinstance(found, list) else found
    if present.shape[1:] != (len(names),):
        raise FerrymanError(
            f"The {type(estimator).__name__} scores {present[0].size:,} tags, but {len(names):,} "
            "are named. Give one name for each in `classes`."
        )
    return np.log(present.clip(1e-6) / (1 - present).clip(1e-6)) if has_probabilities else present
