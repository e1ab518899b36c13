"""Store a sitting's classifier, as `fit` stores one, and its answer for every image."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.core.warnings import collecting
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.active.learner import Learnt
from ferryman.labelling.active.lessons import Lesson
from ferryman.labelling.active.space import Space
from ferryman.labelling.sitting import Sitting
from ferryman.models.classifier import Classifier
from ferryman.models.prediction_files import claim_predictions, keep_corrections
from ferryman.models.stored import Model, claim_model, model_meta, save_model
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.novelty import NoveltyDetector
from ferryman.workflows.predict import predict

PREDICTIONS_FILE = "predictions.csv"


def claim(out: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    claim_model(out, overwrite, inputs)
    if out.exists():
        claim_predictions(out / PREDICTIONS_FILE, overwrite, inputs)


def save(sitting: Sitting, embedder: Embedder, out: Path, overwrite: bool) -> None:
    """It is the very classifier that the page measured, so it never saw a held-out label."""
    lesson, heap = sitting.refit(), sitting.heap
    if lesson.learnt is None:
        raise FerrymanError("A classifier needs labels of two classes. Label some more images.")
    claim(out, overwrite)  # Again, since a sitting is long.
    model = _model(heap, sitting.course.space, lesson, lesson.learnt, out)
    keep_corrections(out / PREDICTIONS_FILE)
    save_model(model, embedder.encoder_to_store(heap), [PREDICTIONS_FILE])
    labels, names = encode_labels(map((lesson.taught | lesson.held).get, range(len(heap))))
    labelled = replace(heap, logits=None).with_labels(labels, names)
    with collecting():  # That the model was fitted on some of the labels is no news here.
        predict(labelled, model=out, out=out / PREDICTIONS_FILE, quiet=True)


def _model(heap: Embeddings, space: Space, lesson: Lesson, learnt: Learnt, out: Path) -> Model:
    weights, classes, projection = learnt.weights, learnt.classes, space.projection
    if lesson.held:
        truth = np.array([*map(classes.index, lesson.held.values())])
        weights = weights * fit_inverse_temperature(
            space.points[[*lesson.held]] @ weights, truth, 1
        )
    classifier = Classifier(weights, np.zeros(len(classes)), projection.centre, projection.axes)
    answers = (space.sampled @ weights).argmax(axis=1)
    detector = NoveltyDetector.around(heap.embeddings[space.sample], answers)
    taught = heap.embeddings[[*lesson.taught]]
    record = TrainingRecord.of(taught, np.full(len(taught), NOT_HELD_OUT))
    return Model(out, classifier, detector, classes, "self-trained", model_meta(heap), record)
