"""Undo the displacement between two domains, without any target label."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.priors import priors_from_mean
from ferryman.stats.vectors import class_means
from ferryman.stats.whitening import Projection, principal_axes

_DIMENSIONS = 96


@dataclass(frozen=True)
class Alignment:
    """A projection for each domain, in which they coincide as far as a translation allows."""

    source: Projection
    target: Projection


def align(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> Alignment:
    """Centre each domain where its mean would lie if its classes were equally common.

    Centring on the plain mean would mistake a change of class priors for a displacement.
    """
    source, target = source.astype(float), target.astype(float)
    k = labels.max() + 1
    pooled = np.concatenate([source - source.mean(axis=0), target - target.mean(axis=0)])
    axes = principal_axes(pooled, dimensions_for(k))
    priors = priors_from_mean(source @ axes, labels, target @ axes)
    means = class_means(source, labels, k)
    centre = target.mean(axis=0) - (priors - 1 / k) @ means
    return Alignment(Projection(means.mean(axis=0), axes), Projection(centre, axes))


def dimensions_for(n_classes: int) -> int:
    return max(_DIMENSIONS, 2 * n_classes)
