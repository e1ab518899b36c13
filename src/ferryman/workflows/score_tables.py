"""The tables of figures for each tag or map class, which several verbs show."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ferryman.core.results import Table, percent

if TYPE_CHECKING:
    from ferryman.models.tags.scores import TagScore
    from ferryman.stats.intervals import Rate

_SHOWN = 25


def tag_table(scores: "Mapping[str, TagScore]") -> Table:
    """The weakest first."""
    ranked = sorted(scores.items(), key=lambda pair: pair[1].average_precision or 0)[:_SHOWN]
    rows = [
        [
            name,
            f"{each.threshold:.2f}",
            _spanned(each.precision),
            _spanned(each.recall),
            percent(each.average_precision),
        ]
        for name, each in ranked
    ]
    heading = "weakest tags" if len(ranked) < len(scores) else "tag"
    return Table([heading, "threshold", "precision", "recall", "average precision"], rows)


def iou_table(recall: Mapping[str, float], iou: Mapping[str, float]) -> Table:
    rows = [
        [name, percent(recall[name]), percent(iou[name])]
        for name in sorted(iou, key=iou.__getitem__)
    ]
    return Table(
        ["class", "recall", "IoU"],
        [*rows[:_SHOWN], ["mean", "", percent(sum(iou.values()) / len(iou))]],
    )


def _spanned(rate: "Rate | None") -> str:
    return f"{rate.value:.0%} ({rate.low:.0%} to {rate.high:.0%})" if rate else "n/a"
