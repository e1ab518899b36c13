"""Fill in a target's novel share and groups, from whatever labels it has."""

import numpy as np

from ferryman.drift import highlights
from ferryman.drift.findings import TargetAudit
from ferryman.drift.label_free import LabelFreePrediction
from ferryman.drift.reading import NovelShare
from ferryman.drift.reference import Target
from ferryman.stats.duplicates import effective_size
from ferryman.stats.intervals import wilson


def fill_in_novelty(
    found: TargetAudit,
    target: Target,
    guess: LabelFreePrediction | None,
    weights: np.ndarray,
    latent: bool,
    seed: int,
) -> None:
    """`weights` are the labels' sampling weights. Against `latent` classes, labels tell nothing."""
    labels = target.side.labels
    known = (labels >= 0) & (not latent)
    novel = known & (target.source.counts[labels] == 0)
    rows = np.flatnonzero(novel)
    if known.all():
        found.novel_share = len(rows) / found.n
    elif guess is not None:
        share = guess.reading.novel
        if found.estimate.method != "label-free" and known.any():
            share = _with_sample(share, novel[known], weights[known])
        found.estimated.append("novel_share")
        found.novel_share = share.value
        found.intervals["novel_share"] = {"low": share.low, "high": share.high}
        rows = np.union1d(rows, np.flatnonzero(guess.classes < 0))
    if known.all() or novel.any():
        found.causes = [cause for cause in found.causes if cause != "novel"]
        found.causes += ["novel"] * bool(novel.any())
    if guess is not None:
        rows = rows[np.argsort(-guess.novelty[rows], kind="stable")]
    found.novel_groups = highlights.novel_groups(
        target.source, target.side.points, rows, target.ids, seed
    )


def _with_sample(guess: NovelShare, novel: np.ndarray, weights: np.ndarray) -> NovelShare:
    """Random labels tell the share, unless the label-free one agrees and is more precise."""
    value = float(np.average(novel, weights=weights))
    low, high = wilson(value, effective_size(weights))
    if guess.value and low <= guess.value <= high and guess.high - guess.low < high - low:
        return guess
    return NovelShare(value, low, high)
