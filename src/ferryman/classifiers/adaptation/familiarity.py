"""How much of a target could have come from the source.

New classes make a part of it unfamiliar, and a shift nearly all of it.
"""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.samples import sample_rows
from ferryman.stats.contamination import Contamination, contamination, weighted_ranks
from ferryman.stats.duplicates import effective_size
from ferryman.stats.novelty import remoteness, standardised, two_sample_scores
from ferryman.stats.vectors import fresh_point_factor, squared_distances
from ferryman.stats.whitening import whitening_projection

_MOST_SOURCE = 1_500
_DIMENSIONS = 96
_WEIGHT_OF_DISTANCE = 0.35
_FLAGGED, _STEEP = 2.0, 4.0  # In deviations.
_REPEATED = 0.05
_MOST_NOVEL = 0.65
_EVIDENCE_OF_SHIFT = (0.0, 0.25, 0.55), (3.5, 1.0, -2.0)


@dataclass(frozen=True)
class Familiarity:
    unfamiliar: Contamination
    separation: float  # Of the two sides as a whole, in the source's deviations.

    @property
    def same_domain(self) -> bool:
        share, all_moved = self.unfamiliar.quantile(0.5), self.unfamiliar.all_moved
        # The larger the unfamiliar part, the less evidence it takes to call it a shift.
        return share <= _MOST_NOVEL and all_moved < float(np.interp(share, *_EVIDENCE_OF_SHIFT))


def familiarity(
    source: SourceModel,
    target: np.ndarray,
    members: np.ndarray,
    shares: np.ndarray,
    tolerance: float = 0.0,
) -> Familiarity:
    """`target` has no near duplicates: `members` maps each original point to its row there.

    Every score treats source and target points alike, and leaves the point itself out. The source
    is weighted to the target's class `shares`, so that new shares are not taken for a change.
    """
    rows = sample_rows(len(source.points), _MOST_SOURCE, 0)
    n, weights = len(rows), (shares / source.shares)[source.labels[rows]]
    pooled = np.concatenate([source.points[rows], target])
    points = whitening_projection(pooled, _DIMENSIONS)(pooled).astype(np.float32)
    cosines = points @ points.T

    logits = np.concatenate([source.held_out[rows], source.logits(target)])
    far, unclaimed, told_apart, distance = (
        standardised(each, weights)
        for each in (
            remoteness(cosines, n),
            logits.mean(axis=1) - logits.max(axis=1),
            two_sample_scores(cosines, weights),
            _to_nearest_mean(source, pooled, source.labels[rows]),
        )
    )
    # What `predict` flags is unfamiliar here too, even a lone image that nothing else can tell.
    beyond = (distance - _FLAGGED).clip(0)
    scores = told_apart + _WEIGHT_OF_DISTANCE * (far + unclaimed) + _STEEP * beyond
    ranks = weighted_ranks(scores[:n], weights, scores[n:])
    # A frame that fills much of the target is judged alone, so `predict`'s flag decides.
    counts, flagged = np.bincount(members, minlength=len(target)), source.detector.is_novel(target)
    ranks[flagged & (counts >= max(5, _REPEATED * len(members)))] = 1
    if source.duplicate_share:  # The source's repeats count once, so the target's usual ones do.
        members = np.repeat(np.arange(len(target)), np.where(flagged, counts, 1))
    size = 1 / (1 / len(target) + 1 / effective_size(weights))
    return Familiarity(contamination(ranks[members], size, tolerance), float(told_apart[n:].mean()))


def _to_nearest_mean(source: SourceModel, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The first points are the source's, with these `labels`, and are left out of their means."""
    squares = squared_distances(points, source.means.astype(points.dtype))
    squares[np.arange(len(labels)), labels] *= fresh_point_factor(
        source.discriminant.counts[labels]
    )
    return np.sqrt(squares.min(axis=1))
