"""Write an audit's folder: the figures, the page and the novelty scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferryman.core.atomic import atomic_folder, write_json, write_text
from ferryman.core.csv_files import csv_rows
from ferryman.core.outputs import csv_with, json_with
from ferryman.data.images import ImageSet
from ferryman.drift.findings import SourceAudit, TargetAudit
from ferryman.report import audit_page
from ferryman.report.rendering import is_page

_NOVELTY_COLUMNS = ["target", "id", "novelty"]
AUDIT_FILES = {
    "audit.json": json_with("source", "targets", "classifier"),
    "report.html": is_page("Will it work"),
    "novelty.csv": csv_with([_NOVELTY_COLUMNS], lambda row: row[2]),
}


def write_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    images: list[ImageSet | None],
) -> None:
    """Write all three files or none. `document` is the whole result, as audit.json holds it."""
    html = audit_page.render(document, source, targets, images)
    with atomic_folder(folder, AUDIT_FILES) as new:
        write_json(new / "audit.json", document)
        write_text(new / "report.html", html)
        with csv_rows(new / "novelty.csv", _NOVELTY_COLUMNS) as write:
            for found in targets:
                scores = [] if found.novelty is None else found.novelty.round(4).tolist()
                write((found.name, *pair) for pair in zip(found.ids, scores, strict=False))
