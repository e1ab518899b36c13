"""Fill in an audited target's causes, the likeliest first."""

from dataclasses import dataclass

import numpy as np

from ferryman.drift import causes
from ferryman.drift.appearance import Appearance, camera_faults
from ferryman.drift.broken_feed import MOST_COMPARED, breakage
from ferryman.drift.findings import TargetAudit
from ferryman.drift.label_free import LabelFreePrediction
from ferryman.drift.reference import Reference, Target
from ferryman.drift.traits import Looks
from ferryman.stats.vectors import norms


@dataclass(frozen=True)
class Pictured:
    """How the source looks, and how a target does."""

    usual: Appearance
    looks: Looks


def explain(
    found: TargetAudit,
    reference: Reference,
    target: Target,
    guess: LabelFreePrediction | None,
    pictured: Pictured | None,
) -> None:
    """`found.causes` are those that the embeddings suggest, which a camera's fault may explain."""
    if (model := reference.model) is None:
        return
    source, side, ids, suggested = reference.source, target.side, target.ids, set(found.causes)
    looks = (pictured.looks, pictured.usual.looks) if pictured else (None, None)
    broken = breakage(
        ids, side.points, *model.frames(MOST_COMPARED), model.duplicate_radius, *looks
    )
    found.broken_share, told = broken.share, list(broken.explanations)
    shares = source.shares
    if guess is not None and "class-mix" in suggested:
        counts = guess.confusion.sum(axis=1)[: len(shares)]
        shares = counts / counts.sum() if counts.any() else shares
    if pictured:
        sound = pictured.looks.without(broken.rows)
        told += camera_faults(pictured.usual, sound, ids, shares, "novel" in suggested)

    labelled_novel = (side.labels >= 0) & (target.source.counts[side.labels] == 0)
    labelled_novel &= not reference.latent
    affected = max((each.share or 0.0 for each in told), default=0.0)
    ranked = np.arange(len(ids)) if guess is None else np.argsort(-guess.novelty, kind="stable")
    if labelled_novel.any():
        told.append(causes.novel(found.novel_share, ids, ranked[labelled_novel[ranked]]))
    elif "novel" in suggested and (not pictured or affected <= (found.novel_share or 1) / 2):
        count = max(causes.EXAMPLES, round((found.novel_share or 0) * len(ids)))
        told.append(causes.novel(found.novel_share, ids, ranked[:count]))
    if guess is not None and "class-mix" in suggested and not broken.share:
        told.append(causes.class_mix(shares, source.shares, target.names, ids, guess.classes))
    if "other" in suggested and not affected:
        spread = np.sqrt(np.mean(norms(model.points - model.means[model.labels]) ** 2))
        distance = norms(side.points.mean(axis=0) - shares @ source.means) / (spread or 1)
        told.append(causes.other(float(distance), ids, ranked, seen=pictured is not None))
    found.explanations, found.causes = told, [each.cause for each in told]
