"""The audited classifier's answers on the source, without the benefit of having seen it."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import relabel
from ferryman.core.warnings import warn
from ferryman.drift.answers import Answers
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.theory.side import Side

_FEWEST = 10


@dataclass(frozen=True)
class Judged:
    """`predicted` is -1 where no fair answer exists. `fair` tells if the rest are known to be.

    If some were `recalled` from cross-validation, the scores in `answers` still flatter.
    """

    answers: Answers
    predicted: np.ndarray
    fair: bool
    recalled: bool = False


def without_duplicates(answers: Answers, source: Side, model: SourceModel | None) -> Judged:
    """The nearest mean's answers, with an image's near duplicates left out as the image is."""
    if model is None or not model.duplicate_share:
        return Judged(answers, answers.predicted, True)
    rows, predicted = model.distinct, np.full(len(source), -1)
    distinct = Side(source.points[rows], source.labels[rows], source.n_classes)
    predicted[rows] = Answers.from_nearest_mean(distinct).predicted
    return Judged(answers, predicted, True)


def without_training_images(
    answers: Answers, source: Embeddings, names: list[str], record: TrainingRecord | None
) -> Judged:
    """An image that the model was fitted on gets the answer that it got in cross-validation."""
    if record is None:
        return Judged(answers, answers.predicted, False)
    recalled = record.recall(source.embeddings)
    if not (seen := recalled != UNSEEN).any():
        return Judged(answers, answers.predicted, True)
    predicted = answers.predicted.copy()
    predicted[seen] = relabel(recalled[seen], source.logit_names, names)
    opening = f"The model was fitted on {seen.sum():,} of the images of {source.name}"
    if (predicted >= 0).sum() < min(_FEWEST, len(source)):
        warn(f"{opening}, so its accuracy there is too high. Use other images as the source.")
        return Judged(answers, answers.predicted, False)
    warn(f"{opening}, so their cross-validated accuracy is used.")
    return Judged(answers, predicted, True, recalled=True)
