"""Labelling for a classifier, which is stored as `fit` stores one."""

from typing import TYPE_CHECKING

import numpy as np

from ferryman.classifiers.validation import Validation
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.labels import encode_labels
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.embedding.embedder import Embedder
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
from ferryman.training.refining.option import decide

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.training.refining.automatic import Candidates

_FEWEST_TO_JUDGE, _GROWTH = 10, 1.5


class ClassTask(Task):
    name = "classes"

    def __init__(self, embedder: Embedder, refine: str) -> None:
        super().__init__(embedder)
        self._refine, self._judged = refine, dict[int, str]()
        self._candidates: Candidates | None = None
        self._weight: float | None = None

    def embedded(
        self, data: ImagesOrEmbeddings, images: ImageSet, may_be_quick: bool
    ) -> Embeddings:
        self._tile = tile_of(images)
        self._candidates, self.choice = decide(self._refine, self.embedder, [data])
        if not (candidates := self._candidates):
            return self.embedder.embed_all(data)[0]
        if may_be_quick and (quick := candidates.quick_encoder()):
            self.is_provisional = True
            return quick.embed_all(data)[0]
        candidates.learn()
        return self._switched(candidates, candidates.best(data.samples))

    def prepare_best(self) -> None:
        if self._candidates and self.is_provisional:
            self._candidates.learn()

    def better(self, session: Session, exact: bool = False) -> Embeddings | None:
        """The held-out labels have no say, so that they still measure fairly."""
        candidates, labels = self._candidates, session.current.training
        due = len(labels) >= max(_FEWEST_TO_JUDGE, _GROWTH * len(self._judged))
        due = due or (exact and labels != self._judged)
        if candidates is None or not (due or self.is_provisional):
            return None
        if candidates.target.ids != session.data.ids:
            raise FerrymanError(f"{session.data.name} changed while it was being read.")
        self._judged = labels
        given = encode_labels(map(labels.get, range(len(session.data))))
        data = candidates.target.with_labels(*given)
        weight = candidates.best(data.with_groups(session.learner.groups_of(labels)).samples)
        if weight == self._weight and not self.is_provisional:
            return None
        return self._switched(candidates, weight)

    def _switched(self, candidates: "Candidates", weight: float | None) -> Embeddings:
        found = candidates.embedded(weight)
        self.embedder, self.choice, self._weight = found.embedder, found.choice, weight
        return found.sets[0]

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
    unrefined = session.data.unrefined.embeddings
    own = None if groups is None else groups[sample]
    detector = NoveltyDetector.around(unrefined[sample], function.predict(embeddings[sample]), own)
    training = unrefined[[*current.training]]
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
