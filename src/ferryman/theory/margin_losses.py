"""The two losses ℓ of SHIFT. An infinite margin stands for a negative that was removed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class MarginLoss:
    value: Callable[[np.ndarray], np.ndarray]  # Over the last axis.
    slope: Callable[[np.ndarray], np.ndarray]  # For single margins.
    lipschitz: float


def _logistic(margins: np.ndarray) -> np.ndarray:
    return np.logaddexp.reduce(-margins, axis=-1, initial=0.0) / np.log(2)


LOSSES = {
    "hinge": MarginLoss(
        lambda margins: np.maximum(0, 1 - margins.min(axis=-1)),
        lambda margins: -(margins < 1).astype(float),
        1.0,
    ),
    "logistic": MarginLoss(
        _logistic, lambda margins: (np.tanh(margins / 2) - 1) / (2 * np.log(2)), 1 / np.log(2)
    ),
}
