"""Labelling for a classifier, which is stored as `fit` stores one."""

from typing import TYPE_CHECKING

import numpy as np

from ferryman.classifiers.validation import Validation
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.labelling.active.learner import ActiveLearner, LearnerState
from ferryman.labelling.saving import Task
from ferryman.labelling.session import Session
from ferryman.models.class_model import ClassModel, Tile
from ferryman.models.model import Model
from ferryman.models.stored import model_meta
from ferryman.models.tiles import tile_of
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.novelty import NoveltyDetector

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder


class ClassTask(Task):
    name = "classes"

    def embedded(self, data: ImagesOrEmbeddings, images: ImageSet) -> Embeddings:
        self._tile = tile_of(images)
        return self.embedder.embed_all(data)[0]

    def learner(self, data: Embeddings, groups: str, reserve: list[int]) -> ActiveLearner:
        return ActiveLearner(data, self.embedder.settings.seed, groups, reserve)

    def can_save(self, current: LearnerState) -> bool:
        return current.classifier is not None

    def model(
        self, name: str, session: Session, current: LearnerState
    ) -> tuple[Model, "Encoder | None"]:
        """It is the very classifier that the page measured, so it never saw a held-out label."""
        model = _model(name, session, current, self._tile)
        return model, self.embedder.encoder_to_store(session.data)

    def is_current(self, model: Model, current: LearnerState) -> bool:
        classifier = current.classifier
        if not (
            classifier and isinstance(model, ClassModel) and model.classes == classifier.classes
        ):
            return False
        saved, own = model.classifier.weights, classifier.function.weights
        # Saving scales the weights, to calibrate them.
        return saved.shape == own.shape and np.allclose(
            saved / np.abs(saved).max(), own / np.abs(own).max(), atol=1e-4
        )


def _model(name: str, session: Session, current: LearnerState, tile: Tile | None) -> ClassModel:
    if current.classifier is None:
        raise FerrymanError("A classifier needs labels of two classes. Label some more images.")
    function, classes = current.classifier.function, current.classifier.classes
    embeddings, meta = session.data.embeddings, model_meta(session.data)
    confusion, sample = None, session.learner.pool.sample
    groups = usable_codes(current.groups, [*current.training, *current.held])
    if held := current.held:
        rows, truth = np.fromiter(held, int), np.array([*map(classes.index, held.values())])
        logits = session.learner.scorer.logits(current.examples, classes, held, groups)
        function = function.scaled(factor := fit_inverse_temperature(logits, truth, prior=1))
        answers = logits.argmax(axis=1), calibrated(logits, factor).max(axis=1)
        own = None if groups is None else groups[rows]
        validation = Validation(rows, truth, *answers, np.ones(len(rows)), own)
        confusion = validation.confusion(len(classes))
    sampled, training = embeddings[sample], embeddings[[*current.training]]
    own = None if groups is None else groups[sample]
    detector = NoveltyDetector.around(sampled, function.predict(sampled), own)
    record = TrainingRecord.of(training, np.full(len(training), NOT_HELD_OUT))
    return ClassModel(
        name,
        classes,
        "self-trained",
        meta,
        function,
        detector,
        confusion=confusion,
        record=record,
        tile=tile,
    )
