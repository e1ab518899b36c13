"""Class scores that are affine in the points, so that a blend of them is one classifier."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Affine:
    weights: np.ndarray
    offsets: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return points @ self.weights.astype(points.dtype) + self.offsets.astype(points.dtype)

    def __add__(self, other: "Affine") -> "Affine":
        return Affine(self.weights + other.weights, self.offsets + other.offsets)

    def __mul__(self, factor: float) -> "Affine":
        return Affine(self.weights * factor, self.offsets * factor)

    def with_shares(self, shares: np.ndarray) -> "Affine":
        """Bayes' rule, for logits that assume equal shares."""
        return Affine(self.weights, self.offsets + np.log(shares))
