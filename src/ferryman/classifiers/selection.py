"""Which images are most worth labelling."""

from collections.abc import Callable

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import normalised
from ferryman.stats.whitening import whitening_projection

_MOST_CANDIDATES = 10_000
_DIMENSIONS = 96
_PROPAGATION = 0.7
_REPEAT = 0.5  # What a pick is worth once its group has had an even part of the labels.
_NOISE = 0.25  # A label's variance, against that of a unit vector's score before any label.


def most_informative(
    embeddings: np.ndarray,
    labelled: np.ndarray,
    budget: int,
    seed: int,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Greedy optimal design: each pick most lowers a linear classifier's variance over all rows.

    Each point is first blended with its neighbours, since a label also speaks for those. With
    `groups`, a pick is worth less the more labels its group has.
    """
    rng = np.random.default_rng(seed)
    waiting, done = np.flatnonzero(~labelled), np.flatnonzero(labelled)
    waiting = waiting[sample_rows(len(waiting), max(_MOST_CANDIDATES, 3 * budget), rng)]
    done = done[sample_rows(len(done), _MOST_CANDIDATES, rng)]
    units = normalised(embeddings[np.concatenate([waiting, done])]).astype(float)
    points = whitening_projection(units, _DIMENSIONS)(units)
    points = normalised(NeighbourGraph(points, 2).smoothed(points, _PROPAGATION))
    candidates, known = np.split(points, [len(waiting)])

    discount = None
    if groups is not None:
        own, counts = groups[waiting], np.bincount(groups[labelled], minlength=groups.max() + 1)
        even = (budget + labelled.sum()) * np.bincount(groups) / len(groups)

        def discount(chosen: list[int]) -> np.ndarray:
            taken = counts + np.bincount(own[chosen], minlength=len(counts))
            return (_REPEAT ** (taken / even.clip(1)))[own]

    return waiting[greedy_design(candidates, known, points.T @ points, budget, _NOISE, discount)]


def greedy_design(
    candidates: np.ndarray,
    known: np.ndarray,
    moments: np.ndarray,
    budget: int,
    noise: float,
    worth: Callable[[list[int]], np.ndarray] | None = None,
) -> list[int]:
    """Rows of `candidates`. `moments` are the second moments of the points that matter.

    `worth` gives each candidate's weight, from the picks so far.
    """
    # Each row is a candidate times the weights' covariance, which every pick shrinks.
    penalty = noise * np.eye(len(moments), dtype=known.dtype)
    gains = candidates @ np.linalg.inv(known.T @ known + penalty)
    influence = gains @ moments
    chosen: list[int] = []
    for _ in range(budget):
        variance = 1 + np.einsum("nd,nd->n", gains, candidates)
        reduction = (
            (worth(chosen) if worth else 1) * np.einsum("nd,nd->n", gains, influence) / variance
        )
        reduction[chosen] = -np.inf
        chosen.append(best := int(reduction.argmax()))
        overlap = gains @ candidates[best] / variance[best]
        influence -= np.outer(overlap, influence[best])
        gains -= np.outer(overlap, gains[best])
    return chosen
