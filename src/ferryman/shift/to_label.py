"""Each image's guessed chance of being classified correctly, to draw an audit's sample by."""

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.warnings import warn
from ferryman.inputs.training_record import TrainingRecord
from ferryman.shift.label_free import FEWEST_TO_ESTIMATE
from ferryman.shift.reference import Reference, files_have_logits
from ferryman.stats.vectors import row_blocks, softmax


def chances_correct(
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
