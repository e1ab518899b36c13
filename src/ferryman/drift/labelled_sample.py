"""Which of a target's labels may measure the classifier, and what they measure."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import UNLABELLED
from ferryman.data.label_templates import chosen_for_training, sampling_weights
from ferryman.drift.answers import Answers
from ferryman.drift.findings import Estimate
from ferryman.drift.label_free import LabelFreePrediction
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.stats.intervals import prediction_powered
from ferryman.stats.sampling_design import looks_random

_REMEDY = "Label others, from `ferryman select --for audit`."


@dataclass(frozen=True)
class Sample:
    """A target without the labels that would flatter, which were on the rows `left_out`."""

    data: Embeddings
    left_out: np.ndarray
    weights: np.ndarray | None  # From the design of the sample.
    warnings: list[str]


def fair_sample(data: Embeddings, given: object, record: TrainingRecord | None) -> Sample:
    """`given` is what the user passed as its labels."""
    labelled, warnings = data.labels != UNLABELLED, []
    fitted = labelled & (record is not None and record.recall(data.embeddings) != UNSEEN)
    chosen = chosen_for_training(given, data) & ~fitted
    for rows, reason in (
        (fitted, "the model was fitted on those images"),
        (chosen, "they were chosen for training and are no random sample"),
    ):
        if rows.any():
            remedy = "" if (labelled & ~fitted & ~chosen).any() else f" {_REMEDY}"
            warnings.append(f"{rows.sum():,} labels are left out, since {reason}.{remedy}")
    data = data.with_labels(np.where(fitted | chosen, UNLABELLED, data.labels), data.class_names)
    return Sample(
        data, fitted | chosen, None if labelled.all() else sampling_weights(given, data), warnings
    )


def estimate_with_labels(
    labels: np.ndarray,
    weights: np.ndarray,
    answers: Answers,
    guess: LabelFreePrediction | None,
    left_out: np.ndarray | None = None,
) -> tuple[Estimate, list[str]]:
    """And warnings. Labels that are plainly no random sample speak for their own images alone."""
    rows = slice(None) if left_out is None else ~left_out
    labels, weights, predicted = labels[rows], weights[rows], answers.predicted[rows]
    known = labels != UNLABELLED
    correct = (predicted == labels)[known].astype(float)
    if known.all() or guess is None:
        nothing = np.zeros(len(correct)), np.zeros(0)
        return Estimate(*prediction_powered(correct, *nothing, weights[known]), "labels"), []
    expected = guess.probability_correct[rows]
    traits = [answers.margins[rows], expected, guess.novelty[rows]]
    if looks_random(np.flatnonzero(known), weights[known], traits, predicted):
        figures = prediction_powered(correct, expected[known], expected[~known], weights[known])
        return Estimate(*figures, "prediction-powered"), []
    blind, right = guess.reading.estimate, correct.sum() / len(labels)
    value, low, high = (
        float(right + (~known).mean() * (each or 0.0))
        for each in (blind.accuracy, blind.low, blind.high)
    )
    # They still are evidence, and may show that the label-free range is far off.
    _, least, most = prediction_powered(correct, expected[known], expected[~known])
    if most < low:
        value, low = float(correct.mean()), least
    method = "prediction-powered" if known.mean() > 0.5 else "label-free"
    return Estimate(value, low, high, method), [
        f"Its {known.sum():,} labelled images differ from the others more than a random sample "
        "would. They may have been picked by hand, or used in training, so they do not speak for "
        f"the rest. {_REMEDY}"
    ]
