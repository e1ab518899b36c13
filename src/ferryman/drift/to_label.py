"""Draw the images whose labels will measure a classifier."""

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.label_templates import LabelTemplate
from ferryman.drift.reference import Reference, files_have_logits
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.stats.sampling_design import draw_for_accuracy
from ferryman.stats.vectors import row_blocks, softmax


def draw_audit_sample(
    template: LabelTemplate,
    source: Embeddings | None,
    has_model: bool,
    record: TrainingRecord | None,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their sampling weights. Images that the model was fitted on are never drawn."""
    data, waiting = template.data, template.waiting
    if record is not None:
        waiting = waiting[record.recall(data.embeddings[waiting]) == UNSEEN]
    if template.budget > len(waiting):
        raise FerrymanError(
            f"--budget is {template.budget}, but the model was fitted on all but {len(waiting):,} "
            f"of the images of {data.name}. Lower the budget, or pass other images."
        )
    expected = None
    if source is not None:
        uses_logits = has_model or files_have_logits(source, data)
        found = Reference(source, uses_logits=uses_logits, seed=seed, record=record).assess(data)
        if found and not found.obstacle and found.target.scores:
            expected = found.per_image.probability_correct
    expected = _confidence(data) if expected is None else expected
    rows, weights = draw_for_accuracy(expected[waiting], template.budget, seed)
    return waiting[rows], weights


def _confidence(data: Embeddings) -> np.ndarray:
    if (logits := data.logits) is not None:
        blocks = row_blocks(*logits.shape)
        return np.concatenate([softmax(logits[block]).max(axis=1) for block in blocks])
    warn(
        "Without --source or --model, this is a simple random sample, which gives a slightly wider "
        "interval."
    )
    return np.full(len(data), 0.5)
