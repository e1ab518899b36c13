"""Distance to a convex hull."""

import numpy as np
from scipy.optimize import nnls


def hull_residuals(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The distance from each point to the convex hull of `corners`."""
    goal = np.append(np.zeros(corners.shape[1]), 1.0)
    residuals = np.zeros(len(points))
    for row, point in enumerate(points):
        offsets = (corners - point).T
        # A last equation asks for weights that sum to 1. It is met only in part, but that merely
        # scales the best weights, so normalising them gives the exact answer.
        system = np.vstack([offsets / (np.abs(offsets).max() or 1), np.ones(len(corners))])
        weights, _ = nnls(system, goal, maxiter=50 * len(corners) + 100)
        residuals[row] = np.linalg.norm(offsets @ weights) / weights.sum()
    return residuals
