"""What the estimator concludes, whether the target is shifted or not."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ferryman.drift.findings import Estimate

DRAWS = 20_000


@dataclass(frozen=True)
class NovelShare:
    """The share of images in no source class. `value` is None if a shift may be all there is."""

    value: float | None
    low: float
    high: float


@dataclass(frozen=True)
class Reading:
    """`judge` gives points' class probabilities, were they of a known class.

    `warnings` matter only as long as no labels correct the estimate.
    """

    estimate: Estimate
    novel: NovelShare
    judge: Callable[[np.ndarray], np.ndarray]
    causes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unrelated: str | None = None  # As `Adapted` words it.


def chance_of(probabilities: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's probability of its class, which is 0 for the class -1."""
    return np.where(classes >= 0, probabilities[np.arange(len(classes)), classes], 0.0)
