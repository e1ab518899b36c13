"""Whether the images of a group are more alike than other images of their class."""

from dataclasses import dataclass

import numpy as np
import scipy

from ferryman.core.samples import sample_rows

_MOST_PAIRS = 5_000
_IMAGES_PER_OFFSET = 10  # A group's own look is worth about as much as the noise of so many images.


@dataclass(frozen=True)
class Dependence:
    """The intraclass `correlation` of the groups, and its standard `error` if they are random."""

    correlation: float = 0.0
    error: float = np.inf


def dependence(points: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> Dependence:
    """An analysis of variance with the groups nested in the classes."""
    classes, cells = renumbered(classes), crossed(classes, groups)
    n, k, n_cells = len(points), classes.max(initial=0) + 1, cells.max(initial=0) + 1
    if not k < n_cells < n:
        return Dependence()
    residuals = points - means_of(points, classes)[classes]
    if (total := float(np.square(residuals).sum())) < 1e-9:
        return Dependence()
    within = float(np.square(residuals - means_of(residuals, cells)[cells]).sum())
    variance, freedom = total / (n - k), n - n_cells
    overlap = _mean_squared_product(residuals, classes) / variance**2
    error = np.sqrt(2 * overlap * (n_cells - k) / (freedom * (n - k)))
    return Dependence(1 - within / freedom / variance, float(error) + 1e-9)


def nested_dependence(
    points: np.ndarray, classes: np.ndarray, inner: np.ndarray, outer: np.ndarray
) -> Dependence:
    """The dependence of the `outer` groups beyond that of the `inner` groups that they hold."""
    cells = crossed(classes, inner)
    first = np.unique(cells, return_index=True)[1]
    return dependence(means_of(points, cells), classes[first], outer[first])


def between_group_variance(values: np.ndarray, groups: np.ndarray) -> float:
    """The variance of the groups' true means, summed over the columns if there are several."""
    values, groups = values.reshape(len(groups), -1 if len(groups) else 1), renumbered(groups)
    n, sizes = len(groups), np.bincount(groups)
    if not 1 < len(sizes) < n:
        return 0.0
    means = means_of(values, groups)
    within = np.square(values - means[groups]).sum() / (n - len(sizes))
    between = sizes @ np.square(means - values.mean(axis=0)).sum(axis=1)
    return max(0.0, float((between - (len(sizes) - 1) * within) / (n - sizes @ sizes / n)))


def share_within(inner: np.ndarray, outer: np.ndarray) -> float:
    """1 if every `inner` group lies in one `outer` group, and 0 if each is scattered entirely."""
    n, n_inner, n_cells = len(inner), len(np.unique(inner)), crossed(inner, outer).max() + 1
    return float((n - n_cells) / (n - n_inner)) if n > n_inner else 1.0


def random_effects_weights(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sample weights with which a group that has most images of a class does not define it."""
    cells = crossed(labels, groups)
    return (1 + _IMAGES_PER_OFFSET) / (np.bincount(cells)[cells] + _IMAGES_PER_OFFSET)


def means_without_own_group(
    points: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """For each point, the mean of its class in the other groups, or NaN if they lack the class."""
    labels, cells = renumbered(labels), crossed(labels, groups)
    whole, own = (np.bincount(each)[each, None].astype(points.dtype) for each in (labels, cells))
    sums = means_of(points, labels)[labels] * whole - means_of(points, cells)[cells] * own
    return sums / np.where(whole > own, whole - own, np.nan)


def renumbered(codes: np.ndarray) -> np.ndarray:
    """The same partition, numbered from 0 without gaps."""
    return np.unique(codes, return_inverse=True)[1]


def crossed(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One code for each pair of codes that occurs."""
    return renumbered(renumbered(first) * len(second) + renumbered(second))


def means_of(points: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """As `class_means`, for codes without gaps, of which there may be very many."""
    weights = (1 / np.bincount(codes)[codes]).astype(points.dtype)
    return scipy.sparse.csr_array((weights, (codes, np.arange(len(codes))))) @ points


def _mean_squared_product(residuals: np.ndarray, classes: np.ndarray) -> float:
    """Of two residuals of one class, which estimates the trace of the squared covariance."""
    rng, sizes, squares = np.random.default_rng(0), np.bincount(classes), []
    for _ in range(1 + _MOST_PAIRS // (5 * len(classes))):
        order = rng.permutation(len(classes))
        order = order[np.argsort(classes[order], kind="stable")]
        pairs = np.flatnonzero(classes[order[1:]] == classes[order[:-1]])
        pairs = pairs[sample_rows(len(pairs), _MOST_PAIRS, rng)]
        first, second = residuals[order[pairs]], residuals[order[pairs + 1]]
        # Residuals sum to 0, so in a small class they point away from each other.
        size = sizes[classes[order[pairs]]]
        expected = -(np.vecdot(first, first) + np.vecdot(second, second)) / (2 * (size - 1))
        scaled = (np.vecdot(first, second) - expected) * size / np.sqrt((size * (size - 3)).clip(1))
        squares.append(np.square(scaled[size > 2]))
    found = np.concatenate(squares)
    least = float(np.square(residuals).sum(axis=1).mean()) ** 2 / residuals.shape[1]
    return max(least, float(found.mean()) if len(found) else np.inf)
