"""The audit as one HTML file that needs no network and no scripts."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ferryman.core.results import number, percent
from ferryman.report import embedding_map, verdict
from ferryman.report.bounds import bounds_of
from ferryman.shift.findings import SourceAudit, TargetAudit

THUMBNAIL_SIZE = 96
_CLASSES_PICTURED = 4
_NOVEL_PICTURED = 12


def pictured_ids(target: TargetAudit) -> set[str]:
    ids = {image for _, images in _picture_rows(target) for image in images}
    return (
        ids
        | {image for group in target.novel_groups for image in group.ids}
        | {*_most_novel(target)}
    )


def render(
    classifier: str,
    source: SourceAudit,
    targets: list[TargetAudit],
    thumbnails: Sequence[Mapping[str, np.ndarray]],
    method: Mapping[str, str],
    warnings: list[str],
) -> str:
    """`thumbnails` has each target's images by id."""
    environment = Environment(
        loader=PackageLoader("ferryman.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "number": number}
    views = [
        {
            "found": target,
            "grade": verdict.grade(target, source.accuracy),
            "steps": verdict.next_steps(target, source.accuracy),
            "novel": verdict.novel_in_words(target),
            "tells_nothing": verdict.tells_nothing(target.estimate),
            "measured": verdict.is_measured(target),
            "ranked": verdict.by_damage(target),
            "map": target.sketch and embedding_map.lay_out(target.sketch),
            "shifted": _picture_rows(target),
            "most_novel": _most_novel(target),
            "pictures": {image: _data_uri(pixels) for image, pixels in pictures.items()},
            "bounds": bounds_of(target),
        }
        for target, pictures in zip(targets, thumbnails, strict=True)
    ]
    return environment.get_template("report.html").render(
        classifier=classifier,
        warnings=warnings,
        source=source,
        views=views,
        method=method,
        size=(embedding_map.WIDTH, embedding_map.HEIGHT),
    )


def _picture_rows(target: TargetAudit) -> list[tuple[str, list[str]]]:
    rows = [(row.name, row.most_shifted) for row in verdict.by_damage(target) if row.most_shifted]
    return rows[:_CLASSES_PICTURED]


def _most_novel(target: TargetAudit) -> list[str]:
    if target.novelty is None:
        return []
    return [target.ids[row] for row in np.argsort(-target.novelty, kind="stable")[:_NOVEL_PICTURED]]


def _data_uri(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
