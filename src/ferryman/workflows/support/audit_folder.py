"""Write an audit's folder: the figures, the page and the novelty scores."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ferryman.core.atomic import write_json, write_text
from ferryman.core.csv_files import csv_rows
from ferryman.core.embeddings import Embeddings
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import WholeImage
from ferryman.report import page
from ferryman.shift.findings import TargetAudit

if TYPE_CHECKING:
    from ferryman.workflows.audit import AuditResult


def write_audit(
    result: "AuditResult", folder: Path, opened: list[ImageSet | Embeddings], names: list[str]
) -> None:
    method = {
        "Encoder": result.encoder or "not recorded",
        "Audited classifier": result.classifier,
        "Embeddings": "scaled to length 1" if result.normalized else "as given",
        "Negatives": str(result.negatives),
        "Seed": str(result.seed),
    }
    own = {f"{found.name}: {warning}" for found in result.targets for warning in found.warnings}
    general = [warning for warning in result.warnings if warning not in own]
    method |= {f"Warning {position}": warning for position, warning in enumerate(general, 1)}
    thumbnails = [_thumbnails(*pair) for pair in zip(opened, result.targets, strict=True)]
    html = page.render(result.source, result.targets, thumbnails, names, method)
    write_json(folder / "audit.json", result.to_dict())
    write_text(folder / "report.html", html)
    with csv_rows(folder / "novelty.csv", ["target", "id", "novelty"]) as write:
        for found in result.targets:
            scores = [] if found.novelty is None else found.novelty.round(4).tolist()
            write((found.name, *pair) for pair in zip(found.ids, scores, strict=False))


def _thumbnails(data: ImageSet | Embeddings, found: TargetAudit) -> dict[str, np.ndarray]:
    if not isinstance(data, ImageSet):
        return {}
    images = data.with_ids(page.pictured_ids(found))
    failures: dict[int, str] = {}
    pixels = [
        small for small, _ in map_images(images, WholeImage(page.THUMBNAIL_SIZE), None, failures)
    ]
    return dict(
        zip((i for row, i in enumerate(images.ids) if row not in failures), pixels, strict=True)
    )
