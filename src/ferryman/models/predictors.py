"""The classifier that `--model` names, together with the encoder whose features go with it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from ferryman.core.embeddings import (
    UNREFINED_WIDTH,
    Embeddings,
    check_comparable,
    engine_of,
    engines_apart,
)
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import announce
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of
from ferryman.embedding.embedder import Embedder, collect
from ferryman.embedding.network import Arrays, NetworkSpec, Role
from ferryman.embedding.outputs import class_names
from ferryman.embedding.stored_graph import embedded_by_graph
from ferryman.models.class_model import ClassModel
from ferryman.models.defects.model import DefectModel
from ferryman.models.defects.predictor import DefectPredictor
from ferryman.models.foreign import (
    estimator_classes,
    estimator_logits,
    is_estimator,
    merged,
    names_for_numbers,
)
from ferryman.models.maps.model import MapModel
from ferryman.models.maps.predictor import MapPredictor
from ferryman.models.model import Model
from ferryman.models.predictions import Predictions
from ferryman.models.predictor import Batch, Predictor, side_of
from ferryman.models.stored import stored_model
from ferryman.models.tags.model import TagModel
from ferryman.models.tags.predictor import TagPredictor, estimator_tag_logits
from ferryman.models.training_record import UNSEEN
from ferryman.stats.vectors import row_blocks

_MOST_WITHOUT_TORCH = 100  # For more, a GPU or the cache may save more time than torch takes.
STAND_INS = {
    "logits": "the logits in the embedding files",
    "nearest-mean": "the nearest source mean, a stand-in since no model was given",
    "none": "none, since each image is its own class",
}


def open_predictor(
    model: NetworkSpec | None,
    encoder: Any,
    settings: Settings,
    image_size: int | None,
    layer: str = "backbone",
    labelled: ImagesOrEmbeddings | None = None,
) -> Predictor:
    """`image_size` is a network's own if `model` is one. `labelled` can name numbered classes."""
    if model is None:
        return Predictor(Embedder(encoder, settings, image_size, layer))
    if stored := stored_model(model.what):
        _refuse_options(model, "weights", "classes", "mean", "std", "transform")
        return _of_stored(stored, encoder, settings, image_size)
    if is_estimator(model.what):
        _refuse_options(model, "weights", "mean", "std", "transform")
        embedder = Embedder(encoder, settings, image_size, layer)
        if model.multi_label:
            names = class_names(model.classes) or (labelled.class_names if labelled else [])
            return _OnEmbeddings(
                embedder, model.name, names, partial(estimator_tag_logits, model.what, names)
            )
        names = _estimator_names(model, labelled)
        return _OnEmbeddings(embedder, model.name, names, partial(estimator_logits, model.what))
    network = Embedder(
        model, settings, image_size, layer if encoder is None else "backbone", role=Role.MODEL
    )
    plain = replace(settings, resize=None)  # That describes the classifier.
    features = network if encoder is None else Embedder(encoder, plain, None, layer)
    return _OnImages(features, network, labelled)


def _of_stored(
    stored: Model, encoder: Any, settings: Settings, image_size: int | None
) -> Predictor:
    if isinstance(stored, DefectModel):
        return DefectPredictor(stored, encoder, settings, image_size)
    if isinstance(stored, MapModel):
        return MapPredictor(stored, settings)
    model = cast(ClassModel | TagModel, stored)
    own = encoder is None and image_size is None
    own = own and settings.resize in (None, model.meta.get("resize"))
    given = model.encoder if encoder is None else encoder
    embedder = Embedder(
        given, settings, image_size, model.layer, known_as=model.meta if own else None
    )
    if encoder is not None:
        embedder.follow(model.meta)
    found = _OnEmbeddings(embedder, model.name, model.classes, _logits_of(model), model)
    return TagPredictor(found, model) if isinstance(model, TagModel) else found


def model_spec(model: Any, **options: Any) -> NetworkSpec | None:
    if model is not None:
        return NetworkSpec.of(model, **options)
    if given := [name for name, value in options.items() if value is not None]:
        raise FerrymanError(f"--{given[0]} describes a --model. Give one, or leave it out.")
    return None


def classifier_name(kind: str, predictor: Predictor) -> str:
    return STAND_INS.get(kind, str(predictor.name))


def first_labelled(*opened: ImagesOrEmbeddings) -> ImagesOrEmbeddings | None:
    return next((data for data in opened if classes_of(data)), None)


class _OnEmbeddings(Predictor):
    """A folder from `fit`, or a scikit-learn classifier."""

    def __init__(
        self,
        embedder: Embedder,
        name: str,
        classes: list[str],
        logits: Callable[[Embeddings], np.ndarray],
        stored: ClassModel | TagModel | None = None,
    ) -> None:
        super().__init__(embedder, name)
        self._classes, self._logits, self.stored = classes, logits, stored
        self.record = stored.record if stored else None
        self.confusion = getattr(stored, "confusion", None)

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        self._require_encoder(*opened)
        embedded = self.embedder.embed_all(*map(self._refinable, opened))
        for data in embedded:
            self._check_record(data)
        return [self.audited(data.with_logits(*self._all_logits(data))) for data in embedded]

    def answered(self, opened: ImagesOrEmbeddings) -> Embeddings:
        return self.scored(self._quickly_embedded(opened))[0]

    def _quickly_embedded(self, data: ImagesOrEmbeddings) -> ImagesOrEmbeddings:
        """The embeddings of a few images, if they can be had sooner than torch would load."""
        embedder, settings = self.embedder, self.embedder.settings
        folder = self.stored.encoder_folder if self.stored and embedder.known_as else None
        if not (folder and isinstance(data, ImageSet)) or len(data) > _MOST_WITHOUT_TORCH:
            return data
        if "torch" in sys.modules or settings.device not in (None, "auto", "cpu") or settings.fast:
            return data
        return embedded_by_graph(folder, data, embedder.meta, settings.skip_unreadable) or data

    def audited(self, data: Embeddings) -> Embeddings:
        return data.unrefined if isinstance(self.stored, ClassModel) else data

    def predictions(self, opened: ImagesOrEmbeddings) -> Iterator[Batch]:
        self._require_encoder(opened)
        for batch in self._batches(self._quickly_embedded(self._refinable(opened))):
            found = Predictions._of(batch.ids, *merged(self._logits(batch), self._classes))
            if isinstance(self.stored, ClassModel):
                found = self.stored._flagged(found, batch.embeddings)
            self._check_record(batch)
            checks = self.record if (opened.labels >= 0).any() else None
            fitted = checks.recall(batch.embeddings) != UNSEEN if checks else None
            yield Batch(found, engine_of(batch.meta), fitted)

    def _refinable(self, data: ImagesOrEmbeddings) -> ImagesOrEmbeddings:
        """The images behind embeddings that lack what the model's refining adds, if they exist."""
        unrefined = self.stored and self.stored.meta.get(UNREFINED_WIDTH)
        if isinstance(data, Embeddings) and data.width == unrefined and self.embedder.spec:
            with suppress(FerrymanError):  # The check of the widths then says what to do.
                images = replace(images_of(data), name=data.name)
                announce(f"Embedding the images of {data.name} with the model's refined encoder.")
                return images
        return data

    def _check_record(self, data: Embeddings) -> None:
        """Another engine moves an embedding too far for the record to know it again."""
        apart = self.stored and engines_apart(self.stored.meta, data.meta)
        if apart and self.record and data.samples.labelled.any():
            self.record = None
            warn(
                f"The model {self.name} and {data.name} were embedded by different engines "
                f"({apart}), so the images that it was fitted on cannot be recognised. If there "
                "are any, its accuracy here is too high. Use --fast for both or for neither."
            )

    def _all_logits(self, data: Embeddings) -> tuple[np.ndarray, list[str]]:
        classes = list(dict.fromkeys(self._classes))
        logits, done = np.empty((len(data), len(classes)), np.float32), 0
        for batch in self._batches(data):
            logits[done : done + len(batch)] = merged(self._logits(batch), self._classes)[0]
            done += len(batch)
        return logits, classes

    def _batches(self, opened: ImagesOrEmbeddings) -> Iterator[Embeddings]:
        if isinstance(opened, Embeddings):
            blocks = row_blocks(len(opened), max(4 * opened.width, len(self._classes)))
            return (opened.take(np.arange(len(opened))[block]) for block in blocks)
        return (self.embedder.wrap(*pair) for pair in _streamed(self.embedder, opened))

    def _require_encoder(self, *opened: ImagesOrEmbeddings) -> None:
        if self.embedder.spec is None and any(isinstance(data, ImageSet) for data in opened):
            raise FerrymanError(
                f"The model {self.name} was fitted on embeddings and has no encoder. "
                "Pass embeddings, or the --encoder that made them."
            )


class _OnImages(Predictor):
    """A network with its own head. `embedder` is the same network, unless there is an encoder."""

    def __init__(
        self, embedder: Embedder, classifier: Embedder, labelled: ImagesOrEmbeddings | None
    ) -> None:
        super().__init__(embedder, classifier.network.name)
        self._classifier, self._labelled, self.network = classifier, labelled, classifier.network
        self.independent = embedder is not classifier

    @property
    def running(self) -> Embedder:
        return self._classifier

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        pictured = [self._images(data) for data in opened]
        one_pass = self.embedder is self._classifier
        features = list(opened) if one_pass else self.embedder.embed_all(*opened)
        kept = [images.with_ids(data.ids) for images, data in zip(pictured, features, strict=True)]
        done: list[Embeddings] = []
        for data, prepared in zip(features, self._classifier.prepare(*kept), strict=True):
            arrays = collect(prepared)
            if isinstance(data, ImageSet):
                data = self._classifier.wrap(arrays, prepared.images)
            elif len(prepared.images) < len(data):
                data = data.take(np.flatnonzero(np.isin(data.ids, prepared.images.ids)))
            done.append(data.with_logits(*self._named(arrays["logits"])))
            check_comparable(done[0], data)
        return done

    def answered(self, opened: ImagesOrEmbeddings) -> Embeddings:
        (prepared,) = self._classifier.prepare(self._images(opened))
        logits, names = self._named(collect(prepared)["logits"])
        return self._classifier.wrap({"embeddings": logits}, prepared.images).with_logits(
            logits, names
        )

    def predictions(self, opened: ImagesOrEmbeddings) -> Iterator[Batch]:
        if self.embedder is not self._classifier:
            warn(f"{self.name} classifies images itself, so --encoder is not used.")
        for arrays, images in _streamed(self._classifier, self._images(opened)):
            engine = self._classifier.inference.engine.name
            yield Batch(Predictions._of(images.ids, *self._named(arrays["logits"])), engine)

    def side(self) -> int | None:
        return side_of(self._classifier)

    def _images(self, data: ImagesOrEmbeddings) -> ImageSet:
        try:
            return replace(images_of(data), name=data.name)
        except FerrymanError as error:
            raise FerrymanError(f"{error} {self.name} classifies images: pass those.") from error

    def _named(self, logits: np.ndarray) -> tuple[np.ndarray, list[str]]:
        numbers = list(map(str, range(logits.shape[1])))
        names = self._classifier.network.class_names
        return merged(logits, names or names_for_numbers(numbers, self._labelled, str(self.name)))


def _streamed(embedder: Embedder, images: ImageSet) -> Iterator[tuple[Arrays, ImageSet]]:
    (prepared,), done = embedder.prepare(images, may_spill=False), 0
    for arrays in prepared.batches():
        rows = np.arange(done, done := done + len(next(iter(arrays.values()))))
        yield arrays, prepared.images.take(rows)


def _logits_of(stored: ClassModel | TagModel) -> Callable[[Embeddings], np.ndarray]:
    def logits(data: Embeddings) -> np.ndarray:
        stored._check(data)
        return stored.classifier.logits(data.embeddings)

    return logits


def _estimator_names(model: NetworkSpec, labelled: ImagesOrEmbeddings | None) -> list[str]:
    own, given = estimator_classes(model.what), class_names(model.classes)
    if given and len(given) != len(own):
        raise FerrymanError(
            f"The {model.name} has {len(own):,} classes, but {len(given):,} are named. "
            "Give one name for each of its classes_."
        )
    numbered = all(name.isdecimal() for name in own)
    return given or (names_for_numbers(own, labelled, model.name) if numbered else own)


def _refuse_options(model: NetworkSpec, *options: str) -> None:
    if given := [name for name in options if getattr(model, name) is not None]:
        raise FerrymanError(
            f"--{given[0]} does not apply to {model.text or model.name}. Leave it out."
        )
