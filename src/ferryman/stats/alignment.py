"""Undo the displacement between two domains, without any target label."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.shares import shares_from_mean
from ferryman.stats.vectors import class_means, normalised, row_blocks
from ferryman.stats.whitening import principal_axes, whitener

_DIMENSIONS = 96
_SHRINKAGE = 0.8


@dataclass(frozen=True)
class Frame:
    """Maps points to unit vectors: subtract `centre`, multiply by `axes`, normalise."""

    centre: np.ndarray
    axes: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        blocks = row_blocks(*points.shape)
        return np.concatenate([normalised((points[b] - self.centre) @ self.axes) for b in blocks])

    def whitened(self, points: np.ndarray) -> "Frame":
        """With the directions that dominate these points toned down."""
        return Frame(self.centre, self.axes @ whitener(self(points), _SHRINKAGE))


@dataclass(frozen=True)
class Alignment:
    """A frame for each domain, in which the two coincide as far as a translation can make them."""

    source: Frame
    target: Frame
    shares: np.ndarray  # The target's, estimated.


def align(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> Alignment:
    """Each domain is centred where its mean would lie if its classes were equally common.

    Centring on the plain mean would mistake a change of class shares for a displacement.
    """
    source, target = source.astype(float), target.astype(float)
    k = labels.max() + 1
    pooled = np.concatenate([source - source.mean(axis=0), target - target.mean(axis=0)])
    axes = principal_axes(pooled, dimensions_for(k))
    shares = shares_from_mean(source @ axes, labels, target @ axes)
    means = class_means(source, labels, k)
    centre = target.mean(axis=0) - (shares - 1 / k) @ means
    return Alignment(Frame(means.mean(axis=0), axes), Frame(centre, axes), shares)


def own_frame(points: np.ndarray, dimensions: int) -> Frame:
    """The centred and whitened frame of a domain that has no other to be aligned with."""
    centre = points.mean(axis=0)
    return Frame(centre, principal_axes(points - centre, dimensions)).whitened(points)


def dimensions_for(n_classes: int) -> int:
    return max(_DIMENSIONS, 2 * n_classes)
