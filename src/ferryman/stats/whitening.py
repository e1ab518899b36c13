"""Linear maps that compress a cloud of points, or even out its variance."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import by_blocks, normalised

_SHRINKAGE = 0.8
_WIDEST = 2_048
_NEIGHBOURS, _LOCAL_SHRINKAGE, _LEAST_SIGNAL = 4, 0.3, 0.02


@dataclass(frozen=True)
class Projection:
    """Maps points to unit vectors: subtract `centre`, multiply by `axes`, and normalise."""

    centre: np.ndarray
    axes: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return by_blocks(lambda block: normalised((block - self.centre) @ self.axes), points)

    def then(self, matrix: np.ndarray) -> "Projection":
        """This projection, with a further linear map before it normalises."""
        return Projection(self.centre, self.axes @ matrix)

    def whitened(self, points: np.ndarray, shrinkage: float = _SHRINKAGE) -> "Projection":
        """This projection, with the directions that dominate these points scaled down."""
        return self.then(whitener(self(points), shrinkage))


def whitening_projection(
    points: np.ndarray, dimensions: int, shrinkage: float = _SHRINKAGE
) -> Projection:
    """Centre the points, keep their principal axes, and partly whiten those."""
    centre = points.mean(axis=0)
    axes = principal_axes(points - centre, dimensions)
    return Projection(centre, axes).whitened(points, shrinkage)


def principal_axes(centred: np.ndarray, most: int) -> np.ndarray:
    """Orthonormal columns along which the points vary most."""
    n, width = centred.shape
    if n < width:
        return np.linalg.svd(centred, full_matrices=False)[2][:most].T
    return np.linalg.eigh(centred.T @ centred)[1][:, ::-1][:, :most]


def whitener(centred: np.ndarray, shrinkage: float) -> np.ndarray:
    """The matrix that whitens these points, as far as `shrinkage` allows."""
    return inverse_sqrt(centred.T @ centred / len(centred), shrinkage)


def inverse_sqrt(
    covariance: np.ndarray, shrinkage: float = 0.0, ridge: float = 0.0, *, symmetric: bool = True
) -> np.ndarray:
    """The symmetric inverse square root of a regularised covariance.

    Each variance is moved towards their mean by `shrinkage`, and then `ridge` is added to it.
    Unless it is `symmetric`, the result whitens onto the principal axes.
    """
    variances, axes = np.linalg.eigh(covariance)
    variances = variances.clip(0)
    shrunk = (1 - shrinkage) * variances + shrinkage * max(variances.mean(), 1e-12)
    scaled = axes / np.sqrt(shrunk + ridge)
    return scaled @ axes.T if symmetric else scaled


def locality_metric(points: np.ndarray, strength: float) -> np.ndarray:
    """A matrix that scales down the directions in which neighbours differ.

    Neighbours mostly share a class, so those directions are mostly noise. `strength` runs from 0,
    which changes nothing, to 1.
    """
    if not strength:
        return np.eye(points.shape[1], dtype=points.dtype)
    found = nearest(points, points, _NEIGHBOURS, skip_own=True)[1]
    steps = (points[:, None] - points[found]).reshape(-1, points.shape[1])
    local = whitener(steps, 1 - strength * (1 - _LOCAL_SHRINKAGE))
    points, steps = points @ local, steps @ local
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    noise = np.square(steps @ axes).mean(axis=0) / 2
    signal = (1 - noise / variances.clip(1e-12)).clip(_LEAST_SIGNAL)
    return local @ axes * signal ** (strength / 2)


def random_axes(width: int) -> np.ndarray | None:
    """Columns that nearly keep all distances, for a width whose covariance is too large to hold."""
    if width <= _WIDEST:
        return None
    return np.random.default_rng(0).normal(0, _WIDEST**-0.5, (width, _WIDEST)).astype(np.float32)


def directions(width: int) -> Projection:
    """The projection that only scales points to length 1, if they are not too wide."""
    axes = random_axes(width)
    return Projection(
        np.zeros(width, np.float32), np.eye(width, dtype=np.float32) if axes is None else axes
    )
