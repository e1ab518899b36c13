"""Store a session's classifier, as `fit` stores one, and its prediction for every image."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from ferryman.classifiers.validation import Validation
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.labels import encode_labels
from ferryman.core.warnings import collecting
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.active.learner import LearnerState
from ferryman.labelling.active.pool import PoolClassifier
from ferryman.labelling.session import Session
from ferryman.models.class_model import ClassModel
from ferryman.models.model import Model
from ferryman.models.prediction_files import claim_predictions, keep_corrections
from ferryman.models.stored import MODEL_FILE, claim_model, model_meta, read_model, save_model
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.novelty import NoveltyDetector
from ferryman.workflows.predict import predict

PREDICTIONS_FILE = "predictions.csv"


def claim(out: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    claim_model(out, overwrite, inputs)
    if out.exists():
        claim_predictions(out / PREDICTIONS_FILE, overwrite, inputs)


def save(session: Session, embedder: Embedder, out: Path, overwrite: bool) -> None:
    """It is the very classifier that the page measured, so it never saw a held-out label."""
    current, data = session.refit(), session.data
    model = _model(str(out), session, current)
    claim(out, overwrite)  # Again, since a session is long.
    keep_corrections(out / PREDICTIONS_FILE)
    save_model(model, out, embedder.encoder_to_store(data), [PREDICTIONS_FILE])
    labels, names = encode_labels(map((current.training | current.held).get, range(len(data))))
    labelled = replace(data, logits=None).with_labels(labels, names)
    with collecting():  # That the model was fitted on some of the labels is no news here.
        predict(labelled, model=out, out=out / PREDICTIONS_FILE, quiet=True)


class SavedModel:
    """What the folder `out` holds, judged by its files, which also outlast a restart."""

    def __init__(self, out: Path) -> None:
        self._out, self._changed = out, 0
        self._model: Model | None = None

    def standing(self, classifier: PoolClassifier | None) -> Literal["none", "outdated", "current"]:
        model = None
        with suppress(OSError, FerrymanError):
            if (changed := (self._out / MODEL_FILE).stat().st_mtime_ns) != self._changed:
                self._model, self._changed = read_model(self._out), changed
            model = self._model
        if model is None:
            return "none"
        if classifier is None or model.classes != classifier.classes:
            return "outdated"
        saved, own = model.classifier.weights, classifier.function.weights
        # Saving scales the weights, to calibrate them.
        same = saved.shape == own.shape and np.allclose(
            saved / np.abs(saved).max(), own / np.abs(own).max(), atol=1e-4
        )
        return "current" if same else "outdated"


def _model(name: str, session: Session, current: LearnerState) -> ClassModel:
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
        name, classes, "self-trained", meta, function, detector, confusion=confusion, record=record
    )
