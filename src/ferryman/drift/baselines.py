"""Published ways to estimate accuracy from a classifier's confidence, for comparison."""

import numpy as np
from scipy.special import entr

from ferryman.stats.transport import optimal_plan


def confidence_baselines(
    source: np.ndarray, source_labels: np.ndarray, target: np.ndarray
) -> dict[str, float]:
    """`source` and `target` are calibrated class probabilities, one row an image."""
    accuracy = float((source.argmax(axis=1) == source_labels).mean())
    confidence = float(target.max(axis=1).mean())
    # ATC counts the target's images below the entropy that separates the source's errors.
    threshold = np.quantile(entr(source).sum(axis=1), accuracy)
    shares = np.bincount(source_labels, minlength=target.shape[1])
    return {
        "average_confidence": confidence,
        "difference_of_confidences": float(
            np.clip(accuracy + confidence - source.max(axis=1).mean(), 0, 1)
        ),
        "atc": float((entr(target).sum(axis=1) <= threshold).mean()),
        "confidence_transport": confidence_transport(target, shares),
    }


def confidence_transport(probabilities: np.ndarray, shares: np.ndarray) -> float:
    """The most confidence that any labelling with these class shares could claim."""
    probabilities = probabilities[:, shares > 0]
    return float((optimal_plan(1 - probabilities, shares[shares > 0]) * probabilities).sum())
