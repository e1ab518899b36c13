"""Norms, class means, distances and affine class scores."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ferryman.core import scratch

_BLOCK_NUMBERS = 2**23
IN_CACHE = 2**17  # So many numbers stay in a processor's cache between two passes.


def row_blocks(rows: int, numbers_per_row: int, most: int = 0) -> Iterator[slice]:
    """Slices small enough that an array with so many numbers per row stays in bounded memory."""
    size = max(1, (most or _BLOCK_NUMBERS) // max(1, numbers_per_row))
    return (slice(start, start + size) for start in range(0, rows, size))


def norms(points: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", points, points))


def normalised(points: np.ndarray) -> np.ndarray:
    """Unit vectors along the last axis. A zero vector stays zero."""
    lengths = norms(points)[..., None]
    lengths = np.where(lengths > 0, lengths, 1)
    if points.nbytes <= scratch.LARGE_ARRAY:
        return points / lengths
    return np.divide(points, lengths, scratch.empty_array(points.shape, lengths.dtype))


def by_blocks(function: Callable[[np.ndarray], np.ndarray], points: np.ndarray) -> np.ndarray:
    """A function of each row, applied to few enough at a time that its steps need little memory."""
    first, *others = [*row_blocks(*points.shape)] or [slice(0)]
    found = function(points[first])
    if not others:
        return found
    (whole := scratch.empty_array((len(points), *found.shape[1:]), found.dtype))[first] = found
    for block in others:
        whole[block] = function(points[block])
    return whole


def distances_to(centre: np.ndarray, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    blocks = row_blocks(len(rows), points.shape[1])
    return np.concatenate([norms(points[rows[block]] - centre) for block in blocks])


def class_means(points: np.ndarray, labels: np.ndarray, n_classes: int) -> np.ndarray:
    """One float64 row per class. A class without points gets zeros, and label -1 is ignored."""
    means = np.zeros((n_classes, points.shape[1]))
    for label, rows in enumerate(rows_by_class(labels, n_classes)):
        for block in row_blocks(len(rows), points.shape[1]):
            means[label] += points[rows[block]].sum(axis=0, dtype=np.float64) / len(rows)
    return means


def nearest_mean(means: np.ndarray) -> "Affine":
    """Scores whose largest belongs to the nearest row of `means`.

    They are minus half the squared distances, apart from a constant for each point.
    """
    return Affine(means.T, -np.square(means).sum(axis=1) / 2)


def fresh_point_factor(counts: np.ndarray) -> np.ndarray:
    """From a point's squared distance to its class's mean, to what a new point's would be.

    Merely leaving it out overshoots: its own mean would then be noisier than its rivals are.
    """
    return (counts + 1) / np.maximum(1, counts - 1)


def rows_by_class(labels: np.ndarray, n_classes: int) -> list[np.ndarray]:
    order = np.argsort(labels, kind="stable")
    starts = np.searchsorted(labels[order], np.arange(n_classes + 1))
    return [order[starts[label] : starts[label + 1]] for label in range(n_classes)]


def squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    result = first @ (-2 * second.T)
    result += norms(first)[:, None] ** 2
    result += norms(second) ** 2
    return np.maximum(result, 0, out=result)


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def row_keys(points: np.ndarray) -> np.ndarray:
    """Integers that are equal for identical rows."""
    digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in points)
    return np.frombuffer(digests, np.int64)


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

    def with_priors(self, priors: np.ndarray) -> "Affine":
        """Bayes' rule, for logits that assume equal priors."""
        return Affine(self.weights, self.offsets + np.log(priors))
