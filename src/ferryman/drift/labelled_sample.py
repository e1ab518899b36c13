"""The labels that measure a classifier: which to ask for, which to use, and what they show."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED
from ferryman.core.warnings import warn
from ferryman.data.tables.templates import LabelTemplate, chosen_for_training, sampling_weights
from ferryman.drift.assessment import Assessment
from ferryman.drift.findings import Estimate
from ferryman.drift.performance import ClassScores
from ferryman.drift.reference import Reference, files_have_logits
from ferryman.models.training_record import UNSEEN, TrainingRecord
from ferryman.stats.intervals import prediction_powered
from ferryman.stats.sampling_design import draw_for_accuracy, looks_random
from ferryman.stats.vectors import row_blocks, softmax

_REMEDY = "Label a random sample, such as the one that `ferryman select --for audit` draws."


@dataclass(frozen=True)
class Sample:
    """A target without the labels that would bias its accuracy, which were on `left_out` rows."""

    data: Embeddings
    left_out: np.ndarray
    weights: np.ndarray  # From the design of the sample.
    warnings: list[str]


def fair_sample(data: Embeddings, given: object, record: TrainingRecord | None) -> Sample:
    """`given` is what the user passed as the labels of `data`."""
    labelled, warnings = data.samples.labelled, []
    fitted = labelled & (record is not None and record.recall(data.embeddings) != UNSEEN)
    chosen = chosen_for_training(given, data) & ~fitted
    for rows, reason in (
        (fitted, "the model was fitted on those images"),
        (chosen, "those images were chosen for training and are not a random sample"),
    ):
        if count := int(rows.sum()):
            remedy = "" if (labelled & ~fitted & ~chosen).any() else f" {_REMEDY}"
            subject = counted(count, "label is", "labels are")
            warnings.append(f"{subject} left out, because {reason}.{remedy}")
    data = data.with_labels(np.where(fitted | chosen, UNLABELLED, data.labels), data.class_names)
    data = data.with_tags(data.samples.tags and data.samples.tags.without(fitted | chosen))
    weights = None if labelled.all() else sampling_weights(given, data)
    weights = np.ones(len(data)) if weights is None else weights
    return Sample(data, fitted | chosen, weights, warnings)


def measured_accuracy(
    labels: np.ndarray, weights: np.ndarray, predicted: np.ndarray, expected: np.ndarray | None
) -> Estimate:
    """The accuracy from a random sample of labels.

    `expected` is each image's label-free probability of being correct, which narrows the interval.
    """
    known = labels != UNLABELLED
    correct = (predicted == labels)[known].astype(float)
    if known.all() or expected is None:
        figures = prediction_powered(correct, 0 * correct, np.zeros(0), weights[known])
        return Estimate(*figures, "labels")
    figures = prediction_powered(correct, expected[known], expected[~known], weights[known])
    return Estimate(*figures, "prediction-powered")


def estimate_with_labels(
    labels: np.ndarray,
    weights: np.ndarray,
    scores: ClassScores,
    assessment: Assessment | None,
    left_out: np.ndarray | None = None,
) -> tuple[Estimate, list[str]]:
    """The estimate, and warnings. Labels that are not a random sample count only for themselves."""
    rows = slice(None) if left_out is None else ~left_out
    labels, weights, predicted = labels[rows], weights[rows], scores.predicted[rows]
    known = labels != UNLABELLED
    if known.all() or assessment is None:
        return measured_accuracy(labels, weights, predicted, None), []
    expected = assessment.per_image.probability_correct[rows]
    covariates = [scores.margins[rows], expected, assessment.out_of_distribution[rows]]
    if looks_random(np.flatnonzero(known), weights[known], covariates, predicted):
        return measured_accuracy(labels, weights, predicted, expected), []
    label_free, correct = assessment.estimate, (predicted == labels)[known].astype(float)
    value, low, high = (
        float(correct.sum() / len(labels) + (~known).mean() * (each or 0.0))
        for each in (label_free.accuracy, label_free.low, label_free.high)
    )
    # They are still evidence, and may show that the label-free range is far off.
    _, least, most = prediction_powered(correct, expected[known], expected[~known])
    if most < low:
        value, low = float(correct.mean()), least
    method = "prediction-powered" if known.mean() > 0.5 else "label-free"
    return Estimate(value, low, high, method), [
        "Its labelled images differ from the others more than a random sample would. They may have "
        "been picked by hand or used in training, so they are not used to estimate the accuracy on "
        f"the other images. {_REMEDY}"
    ]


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
