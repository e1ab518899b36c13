"""Published ways to estimate accuracy from a classifier's confidence, and the audit's `signals`.

They are reported for comparison, and the audit's own estimate does not use them.
"""

import numpy as np
from scipy.special import entr

from ferryman.core.samples import sample_rows
from ferryman.drift.assessment import Assessment
from ferryman.drift.performance import ClassScores, Source
from ferryman.drift.ranges import expected_by
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.transport import optimal_plan

_MOST_SCORES = 2_500_000  # Optimal transport is slow.


def signals_and_baselines(
    source: Source, assessment: Assessment, scores: ClassScores, seed: int
) -> tuple[dict[str, float], dict[str, float]]:
    """`scores` are the classifier's on the target. The baselines need those on the source too."""
    adapted, most = assessment.adapted, max(500, _MOST_SCORES // source.side.n_classes)
    on_target = scores.of_rows(adapted.sample[sample_rows(len(adapted.sample), most, seed)])
    inverse_temperature, baselines = 1.0, {}
    if source.predictions:
        rows = adapted.source.rows[sample_rows(len(adapted.source.rows), most, seed)]
        on_source, labels = source.predictions.scores.of_rows(rows), source.side.labels[rows]
        inverse_temperature = fit_inverse_temperature(on_source, labels)
        before, after = (calibrated(each, inverse_temperature) for each in (on_source, on_target))
        baselines = confidence_baselines(before, labels, after)
    points = assessment.target.side.points[adapted.sample]
    predicted, priors = assessment.predicted[adapted.sample], adapted.source.priors
    signals = {
        name: expected_by(getattr(adapted, name).with_priors(priors), adapted, points, predicted)
        for name in ("unadapted", "recentred", "self_trained")
    }
    counts = assessment.per_image.confusion.sum(axis=1) + 1e-9
    signals["transport"] = confidence_transport(calibrated(on_target, inverse_temperature), counts)
    return signals, baselines


def confidence_baselines(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray
) -> dict[str, float]:
    """`source` and `target` are calibrated class probabilities, one row per image."""
    accuracy = float((source.argmax(axis=1) == source_labels).mean())
    confidence = float(target.max(axis=1).mean())
    # ATC counts the target's images below the entropy that separates the source's errors.
    threshold = np.quantile(entr(source).sum(axis=1), accuracy)
    counts = np.bincount(source_labels, minlength=target.shape[1])
    return {
        "average_confidence": confidence,
        "difference_of_confidences": float(
            np.clip(accuracy + confidence - source.max(axis=1).mean(), 0, 1)
        ),
        "atc": float((entr(target).sum(axis=1) <= threshold).mean()),
        "confidence_transport": confidence_transport(target, counts),
    }


def confidence_transport(probabilities: np.ndarray, counts: np.ndarray) -> float:
    """The most confidence that any labelling with these class counts could claim."""
    probabilities = probabilities[:, counts > 0]
    return float((optimal_plan(1 - probabilities, counts[counts > 0]) * probabilities).sum())
