"""Linear maps that compress or even out a cloud of points."""

import numpy as np


def principal_axes(centred: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal columns along which the points vary most."""
    n, width = centred.shape
    if n < width:
        return np.linalg.svd(centred, full_matrices=False)[2][:most].T
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :most]


def whitener(centred: np.ndarray, shrinkage: float) -> np.ndarray:
    """The symmetric inverse root of the covariance, shrunk towards a multiple of the identity."""
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    variances = variances.clip(0)
    shrunk = (1 - shrinkage) * variances + shrinkage * max(variances.mean(), 1e-12)
    return axes / np.sqrt(shrunk) @ axes.T
