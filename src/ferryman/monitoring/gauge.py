"""A reference, fitted once into plain arrays that a batch can be read against in milliseconds."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.vectors import Affine, softmax, squared_distances

_NEVER = -1e4  # Stands for a score of minus infinity, which no mean survives.


@dataclass(frozen=True)
class Gauge:
    """Monitors store these fields. Points have length 1, and the reference's classes come first."""

    shares: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    span: np.ndarray  # Orthonormal columns, along which the class means differ.
    spreads: np.ndarray  # Each class's variance across that span.
    judge_weights: np.ndarray
    judge_offsets: np.ndarray
    mean_logits: np.ndarray  # The classifier's, for each class.
    inverse_temperature: float  # The classifier's, or 0 if its confidence cannot be calibrated.
    points: np.ndarray  # A sample, with its labels and the judge's held-out logits.
    labels: np.ndarray
    held_out: np.ndarray
    frames: np.ndarray  # As `points`, but with their near duplicates.
    frame_labels: np.ndarray
    duplicate_radius: float
    accuracy: float
    size: float  # How many images that was measured on.
    usual_error: float  # The mean of `expected_errors` there, and the deviation of one image's.
    error_deviation: float

    @property
    def judge(self) -> Affine:
        """A linear discriminant's calibrated logits, for equal shares."""
        return Affine(self.judge_weights, self.judge_offsets)

    def nearest_mean_logits(self, points: np.ndarray) -> np.ndarray:
        return -squared_distances(points.astype(float), self.means)


def finite_logits(logits: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(logits), logits, _NEVER)


def expected_errors(
    predicted: np.ndarray, judged: np.ndarray, own: np.ndarray | None
) -> np.ndarray:
    """Each answer's chance of being wrong, by the judge's logits and the classifier's `own`.

    The judge notices more, and the classifier's confidence is steadier, so each counts half.
    """
    rows, k = np.arange(len(predicted)), judged.shape[1]
    right = softmax(judged)[rows, predicted.clip(max=k - 1)] * (predicted < k)
    return 1 - (right if own is None else (right + softmax(own)[rows, predicted]) / 2)
