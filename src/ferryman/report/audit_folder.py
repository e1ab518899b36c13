"""Write an audit's folder: the figures, the page and the novelty scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferryman.core.atomic import write_json, write_text
from ferryman.core.csv_files import csv_rows
from ferryman.data.images import ImageSet
from ferryman.report import audit_page
from ferryman.shift.findings import SourceAudit, TargetAudit


def write_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
) -> None:
    """`document` is the whole result, as audit.json holds it."""
    html = audit_page.render(document, source, targets, images)
    write_json(folder / "audit.json", document)
    write_text(folder / "report.html", html)
    with csv_rows(folder / "novelty.csv", ["target", "id", "novelty"]) as write:
        for found in targets:
            scores = [] if found.novelty is None else found.novelty.round(4).tolist()
            write((found.name, *pair) for pair in zip(found.ids, scores, strict=False))
