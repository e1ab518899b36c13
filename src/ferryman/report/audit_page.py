"""The audit's page: one verdict and one table first, and the papers' quantities last."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferryman.data.images import ImageSet
from ferryman.data.thumbnails import thumbnails
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.report import embedding_map, quantities, verdict
from ferryman.report.rendering import rendered

_CLASSES_PICTURED = 4
_NOVEL_PICTURED = 12


def render(
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
) -> str:
    """The page as HTML.

    `document` is the whole result. `images` are the source's and then each target's.
    """
    own = {f"{found.name}: {warning}" for found in targets for warning in found.warnings}
    views = [_view(*pair, source) for pair in zip(targets, images[1:], strict=True)]
    worst = verdict.worst_of(targets, source.accuracy)
    return rendered(
        "audit.html",
        audit=document,
        source=source,
        usual=[*thumbnails(images[0], source.examples).values()],
        headline=verdict.headline(targets, source.accuracy, document["fail_under"]),
        worst=views[worst],
        views=views,
        warnings=[warning for warning in document["warnings"] if warning not in own],
        size=(embedding_map.WIDTH, embedding_map.HEIGHT),
        losses=(verdict.SMALL_LOSS, verdict.LARGE_LOSS),
        glossary=quantities.GLOSSARY,
        methods=quantities.METHODS,
    )


def _view(target: TargetAudit, images: ImageSet | None, source: SourceAudit) -> dict[str, Any]:
    """What the templates show of one target."""
    ranked = verdict.by_accuracy_lost(target)
    shifted = [(row.name, row.most_shifted) for row in ranked if row.most_shifted]
    shifted, most_novel = shifted[:_CLASSES_PICTURED], []
    if target.novelty is not None and not target.novel_groups:
        rows = np.argsort(-target.novelty, kind="stable")[:_NOVEL_PICTURED]
        most_novel = [target.ids[row] for row in rows]
    shown = [
        most_novel,
        [each.id for each in target.mistakes],
        *(ids for _, ids in shifted),
        *(group.ids for group in target.novel_groups),
        *(each.examples for each in target.explanations),
    ]
    return {
        "found": target,
        "grade": verdict.grade(target, source.accuracy),
        "outcome": verdict.outcome_label(target, source.accuracy),
        "steps": verdict.next_steps(target, source.accuracy),
        "novel": verdict.novel_in_words(target),
        "uninformative": verdict.tells_nothing(target.estimate),
        "measured": verdict.is_measured(target),
        "ranked": ranked,
        "map": target.sketch and embedding_map.lay_out(target.sketch),
        "shifted": shifted,
        "most_novel": most_novel,
        "pictures": thumbnails(images, (image for ids in shown for image in ids)),
        "bounds": quantities.bounds_of(target),
    }
