"""An audit's page, and the folder that holds it with audit.json and the novelty scores.

The page opens with one verdict and one table, and the papers' quantities come last.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import atomic_folder, write_json, write_text
from ferryman.core.outputs import csv_with, json_with
from ferryman.core.text import csv_rows
from ferryman.data.images import ImageSet
from ferryman.data.resizing import thumbnails
from ferryman.drift.findings import Sketch, SourceAudit, TargetAudit
from ferryman.report import quantities, verdict
from ferryman.report.heat_maps import Part
from ferryman.report.next_steps import NOTHING, Commands, next_steps
from ferryman.report.rendering import is_page, rendered

_NOVELTY_COLUMNS = ["target", "id", "novelty"]
AUDIT_FILES = {
    "audit.json": json_with("source", "targets", "classifier"),
    "report.html": is_page("Will it work"),
    "novelty.csv": csv_with([_NOVELTY_COLUMNS], lambda row: row[2]),
}
_CLASSES_PICTURED = 4
_NOVEL_PICTURED = 12
_MAP_WIDTH, _MAP_HEIGHT, _MARGIN = 640, 440, 36
_MOST_ARROWS = 20
_LINE_HEIGHT, _LETTER_WIDTH, _LONGEST_LABEL = 17, 8, 22


def write_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
    commands: list[Commands],
) -> None:
    """Write all three files or none. `document` is the whole result, as audit.json holds it."""
    _write(folder, document, targets, _page(document, source, targets, images, commands))


def write_defect_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    worst: list[list[Part]],
) -> None:
    """The same files for a model for defects, with each target's `worst` parts."""
    shown = [*zip(targets, worst, strict=True)]
    html = rendered("defect_audit.html", document=document, source=source, targets=shown)
    _write(folder, document, targets, html)


def write_tag_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
) -> None:
    """The same files for a model for tags. `images` are the source's and then each target's."""
    examples = ([i for each in target.explanations for i in each.examples] for target in targets)
    shown = [*zip(targets, map(thumbnails, images[1:], examples), strict=True)]
    usual = [*thumbnails(images[0], source.examples).values()]
    _write(
        folder,
        document,
        targets,
        rendered("tag_audit.html", document=document, source=source, targets=shown, usual=usual),
    )


def _write(
    folder: Path, document: Mapping[str, Any], targets: list[TargetAudit], html: str
) -> None:
    with atomic_folder(folder, AUDIT_FILES) as new:
        write_json(new / "audit.json", document)
        write_text(new / "report.html", html)
        with csv_rows(new / "novelty.csv", _NOVELTY_COLUMNS) as write:
            for found in targets:
                scores = [] if found.novelty is None else found.novelty.round(4).tolist()
                write((found.name, *pair) for pair in zip(found.ids, scores, strict=False))


def _page(
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
    commands: list[Commands],
) -> str:
    """The page as HTML.

    `document` is the whole result. `images` are the source's and then each target's.
    """
    own = {f"{found.name}: {warning}" for found in targets for warning in found.warnings}
    views: list[dict[str, Any]] = [
        _view(found, own_images, source)
        | {
            "steps": next_steps(found, source.accuracy, own_commands),
            "verdict": verdict.label_and_reason(found, source.accuracy, document["fail_under"]),
            "originals": thumbnails(images[0], (each.original for each in found.near_duplicates)),
        }
        for found, own_images, own_commands in zip(targets, images[1:], commands, strict=True)
    ]
    worst = verdict.worst_of(targets, source.accuracy)
    return rendered(
        "audit.html",
        audit=document,
        source=source,
        usual=[*thumbnails(images[0], source.examples).values()],
        headline=verdict.headline(targets, source.accuracy, document["fail_under"]),
        worst=views[worst],
        views=views,
        urgent=[view for view in views if view["steps"][0].text != NOTHING],
        nothing=NOTHING,
        warnings=[warning for warning in document["warnings"] if warning not in own],
        size=(_MAP_WIDTH, _MAP_HEIGHT),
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
        [each.id for each in target.near_duplicates],
        [each.id for each in target.mistakes],
        *(ids for _, ids in shifted),
        *(group.ids for group in target.novel_groups),
        *(each.examples for each in target.explanations),
    ]
    return {
        "found": target,
        "grade": {True: "holds", False: "breaks", None: verdict.grade(target, source.accuracy)}[
            target.passed
        ],
        "novel": verdict.novel_in_words(target),
        "uninformative": verdict.is_uninformative(target.estimate),
        "measured": verdict.is_measured(target),
        "ranked": ranked,
        "map": target.sketch and _lay_out_map(target.sketch),
        "shifted": shifted,
        "most_novel": most_novel,
        "pictures": thumbnails(images, (image for ids in shown for image in ids)),
        "bounds": quantities.bounds_of(target),
    }


@dataclass(frozen=True)
class Arrow:
    """The move of one class mean. A novel class has no `start`, and a missing one no `end`."""

    label: int
    text: str
    start: list[float] | None
    end: list[float] | None
    caption: tuple[float, float]


@dataclass(frozen=True)
class Map:
    source: list[tuple[int, int, int]]  # x, y and class
    target: list[tuple[int, int, int]]
    arrows: list[Arrow]


def _lay_out_map(sketch: Sketch) -> Map:
    """Place the points and arrows. Both axes have one scale, so that lengths can be compared."""
    means = [*sketch.source_means.values(), *sketch.target_means.values()]
    everything = np.concatenate([sketch.source[0], sketch.target[0], means])
    middle = (everything.min(axis=0) + everything.max(axis=0)) / 2
    size = np.array([_MAP_WIDTH, _MAP_HEIGHT])
    scale = ((size - 2 * _MARGIN) / np.ptp(everything, axis=0).clip(1e-9)).min()

    def placed(points: np.ndarray) -> np.ndarray:
        return ((points - middle) * scale + size / 2).round(1)

    def dots(points: np.ndarray, labels: np.ndarray) -> list[tuple[int, int, int]]:
        return [(int(x), int(y), int(c)) for (x, y), c in zip(placed(points), labels, strict=True)]

    def length(label: int) -> float:
        both = label in sketch.source_means and label in sketch.target_means
        return (
            np.hypot(*sketch.source_means[label] - sketch.target_means[label]) if both else np.inf
        )

    arrows: list[Arrow] = []
    by_length = sorted(sorted(sketch.source_means | sketch.target_means), key=length)
    for label in by_length[-_MOST_ARROWS:]:
        start, end = (
            placed(each[label]).tolist() if label in each else None
            for each in (sketch.source_means, sketch.target_means)
        )
        name = sketch.names[label]
        text = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        arrows.append(Arrow(label, text, start, end, _free_spot(start or end or [], text, arrows)))
    return Map(dots(*sketch.source), dots(*sketch.target), arrows)


def _free_spot(near: list[float], text: str, earlier: list[Arrow]) -> tuple[float, float]:
    """A place for a caption above or below `near` that covers no earlier caption, if possible."""
    half = _LETTER_WIDTH * len(text) / 2
    x = min(max(near[0], half), _MAP_WIDTH - half)
    for lines in (-1, 1, -2, 2, -3, 3, -4, 4):
        y = min(max(near[1] + 5 + lines * _LINE_HEIGHT, _LINE_HEIGHT), _MAP_HEIGHT - 4)
        if not any(
            abs(y - other.caption[1]) < _LINE_HEIGHT
            and abs(x - other.caption[0]) < half + _LETTER_WIDTH * len(other.text) / 2
            for other in earlier
        ):
            break
    return x, y
