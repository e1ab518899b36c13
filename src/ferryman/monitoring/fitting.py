"""Fit a gauge to a labelled reference."""

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.drift.held_out import Judged
from ferryman.drift.reference import Reference
from ferryman.monitoring.gauge import Gauge, expected_errors, finite_logits
from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.vectors import class_means
from ferryman.stats.whitening import principal_axes

_KEPT = 600
_ENOUGH = 300
_CLEAR_LEAD, _NEARLY_PERFECT = 0.03, 0.995


def fit_gauge(reference: Reference) -> tuple[Gauge, list[str]]:
    """And the classes in its order: the reference's, and then the classifier's others."""
    model, judged, side = reference.model, reference.judged, reference.source
    if model is None or judged is None:
        raise FerrymanError(
            f"{reference.name} has too few labelled images to learn what is normal. Give at least "
            "ten, with two of a class, and better a few hundred."
        )
    order = np.append(side.classes, np.flatnonzero(side.counts == 0))
    fair = judged.predicted[model.rows] >= 0
    rows, labels, k = model.rows[fair], model.labels[fair], model.n_classes
    predicted = np.argsort(order)[judged.predicted[rows]]
    scores = judged.answers.scores(rows)[:, order]
    judge_logits = model.held_out[fair] + np.log(model.shares)
    accuracy, honest = _accuracy(reference, judged, predicted == labels, judge_logits, labels)
    sharpness = fit_inverse_temperature(scores, labels) if honest else 0.0
    logits = finite_logits(scores)
    errors = expected_errors(predicted, judge_logits, logits * sharpness if honest else None)
    if len(rows) < _ENOUGH:
        warn(
            f"{reference.name} has only {len(rows):,} distinct labelled images, so only a large "
            f"loss will raise an alert. {_ENOUGH} or more make the monitor keener."
        )
    means = side.means[side.classes]
    span = principal_axes(means - model.shares @ means, min(k - 1, max(1, means.shape[1] // 2)))
    judge = model.discriminant.nearest_of(model.discriminant.means) * model.inverse_temperature
    kept, centre = sample_rows(len(model.points), _KEPT, reference.seed), logits.mean(axis=0)
    frames, frame_labels = model.frames(_KEPT, reference.seed)
    gauge = Gauge(
        shares=model.shares,
        counts=model.shares * len(model.distinct),
        means=means,
        span=span,
        spreads=_spreads(model, means, span),
        judge_weights=judge.weights,
        judge_offsets=judge.offsets,
        mean_logits=(centre + class_means(logits - centre, labels, k)).astype(np.float32),
        inverse_temperature=sharpness,
        points=model.points[kept],
        labels=model.labels[kept],
        held_out=model.held_out[kept],
        frames=frames,
        frame_labels=frame_labels,
        duplicate_radius=model.duplicate_radius,
        accuracy=accuracy,
        size=len(rows),
        usual_error=float(errors.mean()),
        error_deviation=float(errors.std()),
    )
    return gauge, [reference.names[label] for label in order]


def _accuracy(
    reference: Reference, judged: Judged, right: np.ndarray, logits: np.ndarray, labels: np.ndarray
) -> tuple[float, bool]:
    """And whether the classifier's confidence here is what it would be on new images."""
    accuracy, judges = reference.accuracy() or 0.0, logits.argmax(axis=1) == labels
    lead = right.astype(float) - judges
    if judged.fair or lead.mean() <= max(_CLEAR_LEAD, 3 * lead.std() / np.sqrt(len(lead))):
        return accuracy, not judged.recalled
    warn(
        f"The classifier does better on {reference.name} than its features explain. If it was "
        "trained on those images, losses will be noticed late. Start from images that it has not "
        "seen."
    )
    return float(judges.mean()) if accuracy > _NEARLY_PERFECT else accuracy, False


def _spreads(model: SourceModel, means: np.ndarray, span: np.ndarray) -> np.ndarray:
    residuals = model.points - means[model.labels]
    squares = np.square(residuals).sum(axis=1) - np.square(residuals @ span).sum(axis=1)
    counts = (model.shares * len(model.distinct))[model.labels]
    squares = squares.clip(1e-12) * counts / np.maximum(1, counts - 1)
    # One imagined image of the usual spread steadies a small class.
    sums, sizes = (np.bincount(model.labels, each, len(means)) for each in (squares, None))
    return (sums + squares.mean()) / (sizes + 1)
