"""Write an audit's folder: the figures, the page and the novelty scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import write_json, write_text
from ferryman.core.csv_files import csv_rows
from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.parallel import map_images
from ferryman.data.resizing import WholeImage
from ferryman.inputs.opening import Opened
from ferryman.inputs.remembered import images_of, remembers_images
from ferryman.report import page
from ferryman.shift.findings import SourceAudit, TargetAudit


def write_audit(
    folder: Path,
    document: Mapping[str, Any],
    source: SourceAudit,
    targets: list[TargetAudit],
    pictures: list[dict[str, np.ndarray]],
) -> None:
    """`document` is the whole result, as audit.json holds it."""
    method = {
        "Audited classifier": document["classifier_name"],
        "Encoder": document["encoder"] or "not recorded",
        "Embeddings": "scaled to length 1" if document["normalized"] else "as given",
        "Negatives": str(document["negatives"]),
        "Seed": str(document["seed"]),
    }
    own = {f"{found.name}: {warning}" for found in targets for warning in found.warnings}
    general = [warning for warning in document["warnings"] if warning not in own]
    html = page.render(document["classifier_name"], source, targets, pictures, method, general)
    write_json(folder / "audit.json", document)
    write_text(folder / "report.html", html)
    with csv_rows(folder / "novelty.csv", ["target", "id", "novelty"]) as write:
        for found in targets:
            scores = [] if found.novelty is None else found.novelty.round(4).tolist()
            write((found.name, *pair) for pair in zip(found.ids, scores, strict=False))


def thumbnails(data: Opened, found: TargetAudit) -> dict[str, np.ndarray]:
    if not remembers_images(data):
        return {}
    try:
        images = images_of(data).with_ids(page.pictured_ids(found))
    except FerrymanError as error:
        warn(f"{error} The report shows their ids in place of thumbnails.")
        return {}
    failures: dict[int, str] = {}
    pixels = [
        small for small, _ in map_images(images, WholeImage(page.THUMBNAIL_SIZE), None, failures)
    ]
    return dict(
        zip((i for row, i in enumerate(images.ids) if row not in failures), pixels, strict=True)
    )
