"""Which labels are probably wrong, judging each by all the others."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.alignment import dimensions_for
from ferryman.classifiers.discriminant import Discriminant
from ferryman.core.samples import sample_rows
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import class_means, normalised, row_blocks, softmax
from ferryman.stats.whitening import Projection, principal_axes, random_axes

LIKELY, _WORTH_A_LOOK = 0.5, 0.1
_MOST_SCORES, _MOST_FITTED, _MOST_BLENDED, _MOST_DIMENSIONS = 200_000, 20_000, 3_000, 256
_WRONG_SHARES = np.array([0.03, 0.06, 0.1, 0.15, 0.2, 0.3])[:, None]
_PROPAGATION = 0.4
_HALF_WAY = 25  # In labels a class. With fewer the plain means count more, and then the covariance.


@dataclass(frozen=True)
class Doubts:
    """For each label the chance that it is wrong, and the class that the others suggest."""

    scores: np.ndarray
    suggested: np.ndarray

    def worst(self, labels: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero((self.suggested != labels) & (self.scores >= _WORTH_A_LOOK))
        return rows[np.argsort(-self.scores[rows], kind="stable")]


def doubt(embeddings: np.ndarray, labels: np.ndarray) -> Doubts:
    """A class of one image cannot be judged, and is never suggested."""
    found = Doubts(np.zeros(len(labels)), labels.copy())
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    classes, own = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return found
    points = _compressed(embeddings[rows], len(classes))
    blended = points
    if len(points) <= _MOST_BLENDED:
        blended = normalised(NeighbourGraph(points, len(classes)).smoothed(points, _PROPAGATION))
    first = _judged(points, blended, own, np.ones(len(own), bool))
    # Wrong labels blur the classes, so the plainest of them sit out a second round.
    trusted = first.scores < LIKELY
    trusted |= (np.bincount(own, trusted) < 2)[own]
    second = _judged(points, blended, own, trusted)
    found.scores[rows], found.suggested[rows] = second.scores, classes[second.suggested]
    return found


def _compressed(embeddings: np.ndarray, k: int) -> np.ndarray:
    units, sketch = normalised(embeddings), random_axes(embeddings.shape[1])
    units = units if sketch is None else units @ sketch
    some = units[sample_rows(len(units), _MOST_FITTED, 0)]
    centre, most = some.mean(axis=0), min(dimensions_for(k), _MOST_DIMENSIONS)
    return Projection(centre, principal_axes(some - centre, most))(units)


def _judged(
    points: np.ndarray, blended: np.ndarray, labels: np.ndarray, trusted: np.ndarray
) -> Doubts:
    n, k = len(labels), labels.max() + 1
    model = Discriminant(points[trusted], labels[trusted])
    sums = class_means(blended[trusted], labels[trusted], k) * model.counts[:, None]
    means = normalised(sums).astype(blended.dtype)

    def opinions(rows: np.ndarray) -> list[np.ndarray]:
        whitened, own, seen = model.whiten(points[rows]), labels[rows], trusted[rows]
        first, second = model.scores(whitened), blended[rows] @ means.T
        first[seen] = model.held_out_scores(whitened[seen], own[seen])
        others = normalised(sums[own] - seen[:, None] * blended[rows])
        second[np.arange(len(rows)), own] = (blended[rows] * others).sum(axis=1)
        return [each - each.mean(axis=1, keepdims=True) for each in (first, second)]

    some = sample_rows(n, max(200, _MOST_SCORES // k), 0)
    share = n / (n + _HALF_WAY * k)
    weights = np.array([share, 1 - share]) / [each.std() + 1e-12 for each in opinions(some)]
    factor, wrong = _calibration(np.tensordot(weights, opinions(some), 1), labels[some])
    scores, suggested = np.empty(n), np.empty(n, int)
    for block in row_blocks(n, 8 * k):
        rows = np.arange(n)[block]
        chances = softmax(np.tensordot(factor * weights, opinions(rows), 1))
        own = chances[np.arange(len(rows)), labels[rows]]
        flipped = wrong * (1 - own) / (k - 1)
        scores[block], suggested[block] = flipped / (flipped + (1 - wrong) * own), chances.argmax(1)
    return Doubts(scores, suggested)


def _calibration(scores: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """The likeliest inverse temperature, and share of labels that were drawn at random."""
    (n, k), factors, wrong = scores.shape, np.geomspace(0.3, 12, 20), _WRONG_SHARES
    own = (softmax(factor * scores)[np.arange(n), labels] for factor in factors)
    fits = np.array([np.log((1 - wrong) * p + wrong * (1 - p) / (k - 1)).sum(axis=1) for p in own])
    row, column = np.unravel_index(fits.argmax(), fits.shape)
    return float(factors[row]), float(wrong[column, 0])
