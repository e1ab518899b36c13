"""Draw the images whose labels will measure a classifier."""

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.label_templates import LabelTemplate
from ferryman.drift.label_free import FEWEST_TO_ESTIMATE
from ferryman.drift.reference import Reference, files_have_logits
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.stats.sampling_design import draw_for_accuracy
from ferryman.stats.vectors import row_blocks, softmax


def draw_audit_sample(
    sheet: LabelTemplate,
    source: Embeddings | None,
    has_model: bool,
    record: TrainingRecord | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their weights. None is an image that the model was fitted on."""
    data, waiting = sheet.data, sheet.waiting
    if record is not None:
        waiting = waiting[record.recall(data.embeddings[waiting]) == UNSEEN]
    if sheet.budget > len(waiting):
        raise FerrymanError(
            f"--budget is {sheet.budget}, but the model was fitted on all but {len(waiting):,} "
            f"images of {data.name}. Lower it, or pass other images."
        )
    chances = _chances_correct(data, source, has_model, record, seed)
    rows, weights = draw_for_accuracy(chances[waiting], sheet.budget, seed)
    return waiting[rows], weights


def _chances_correct(
    data: Embeddings,
    source: Embeddings | None,
    has_model: bool,
    record: TrainingRecord | None,
    seed: int,
) -> np.ndarray:
    """As the audit will guess them, or else the classifier's own confidence."""
    if source is not None and len(data) >= FEWEST_TO_ESTIMATE:
        uses_logits = has_model or files_have_logits(source, data)
        reference = Reference(source, uses_logits=uses_logits, seed=seed, record=record)
        target = reference.place(data)
        if reference.estimator and target.answers:
            points = target.side.points
            return reference.estimator.predict(points, target.answers).probability_correct
    if (logits := data.logits) is not None:
        blocks = row_blocks(*logits.shape)
        return np.concatenate([softmax(logits[block]).max(axis=1) for block in blocks])
    warn("Without --source or --model the sample is plainly random, and its interval a bit wider.")
    return np.full(len(data), 0.5)
