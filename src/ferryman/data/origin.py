"""Embeddings note where their images are, so that those can be shown or classified later."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.choice import Choice, ColumnRule
from ferryman.data.decoding import UnreadableImageError
from ferryman.data.images import ImageSet
from ferryman.data.loading import read_images
from ferryman.data.rasters.from_band_files import BandFiles

KEY = "images"  # In the embeddings' `meta`.
_CHECKED_IMAGES = 16


def remembering(embedded: Embeddings, images: ImageSet, file: Path | None) -> Embeddings:
    """The path is also kept relative to `file`, for when the two move together."""
    if images._origin is None:
        return embedded
    note: dict[str, Any] = dict(images._origin)
    if file:
        with suppress(ValueError):  # Two Windows drives have no path between them.
            note["relative"] = os.path.relpath(note["path"], file.absolute().parent)
    kept = images.with_ids(embedded.ids)
    rows = sample_rows(len(kept), _CHECKED_IMAGES, seed=0)
    note["digests"] = {kept.ids[row]: digest(kept, row) for row in rows}
    return replace(embedded, meta=embedded.meta | {KEY: note})


def seen_from(file: Path, embedded: Embeddings) -> Embeddings:
    note = embedded.meta.get(KEY)
    if not (isinstance(note, dict) and isinstance(note.get("relative"), str)):
        return embedded
    beside = os.path.normpath(file.absolute().parent / note["relative"])
    return replace(embedded, meta=embedded.meta | {KEY: note | {"relative": beside}})


def remembers_images(data: ImageSet | Embeddings) -> bool:
    return isinstance(data, ImageSet) or isinstance(data.meta.get(KEY), dict)


def root_of(data: ImageSet | Embeddings) -> Path | None:
    """Where its ids start, or started when it was embedded."""
    note = data._origin if isinstance(data, ImageSet) else data.meta.get(KEY)
    places = [*map(Path, _places(note))] if isinstance(note, dict) else []
    return next((place for place in places if place.exists()), places[-1] if places else None)


def _places(note: dict[str, Any]) -> list[str]:
    return [*dict.fromkeys(str(note[key]) for key in ("relative", "path") if key in note)]


def images_of(data: ImageSet | Embeddings) -> ImageSet:
    """The images, row for row. The error's message is a sentence that a caller can build on."""
    if isinstance(data, ImageSet):
        return data
    if not remembers_images(data):
        raise FerrymanError(f"{data.name} holds embeddings, and does not say where its images are.")
    note = data.meta[KEY]
    for place in _places(note):
        with suppress(FerrymanError, KeyError, AttributeError, OSError, UnreadableImageError):
            choice = Choice(place, note["split"], note["domain"], column_rule=ColumnRule.UNREAD)
            choice.every_file = Composite.of(data.meta).first_bands
            found = read_images(Path(place), choice)
            row_of = {image_id: row for row, image_id in enumerate(found.ids)}
            if all(digest(found, row_of[i]) == then for i, then in note["digests"].items()):
                found = found.take(np.array([row_of[image_id] for image_id in data.ids]))
                found = found.with_labels(data.labels, data.class_names)
                return replace(found.read_with(Composite.of(data.meta)), warnings=[])
    raise FerrymanError(
        f"The images of {data.name} have moved from {note.get('path')}, or have changed."
    )


def images_if_any(data: ImageSet | Embeddings, ids: list[str], otherwise: str) -> ImageSet | None:
    """Those with these ids. `otherwise` tells what it means for the user if they have moved."""
    try:
        return images_of(data).with_ids(ids) if remembers_images(data) else None
    except FerrymanError as error:
        warn(f"{error} {otherwise}")
        return None


def digest(images: ImageSet, row: int) -> str:
    """Twelve hexadecimal digits, of the image as it is stored."""
    raw, found = images.raw(row), hashlib.sha256()
    for part in raw.files if isinstance(raw, BandFiles) else [raw]:
        if isinstance(part, Path):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: found)
        else:
            found.update(part if isinstance(part, bytes) else part.tobytes())
    return found.hexdigest()[:12]
