"""Embeddings record where their images are, so that those can be shown or classified later."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.addresses import StorageError, is_address, place_of
from ferryman.core.composite import Composite
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.loading import read_images
from ferryman.data.rasters.from_array import BandFiles
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.data.selection import ColumnRule, Selection

KEY = "images"  # In the embeddings' `meta`.
_CHECKED_IMAGES = 16


def with_origin(embedded: Embeddings, images: ImageSet, file: Path | None) -> Embeddings:
    """The embeddings with the origin of their images in `meta`.

    The path is also stored relative to `file`, in case the two are moved together.
    """
    if images._origin is None:
        return embedded
    origin: dict[str, Any] = dict(images._origin)
    if file and not is_address(origin["path"]):
        with suppress(ValueError):  # Two Windows drives have no path between them.
            origin["relative"] = os.path.relpath(origin["path"], file.absolute().parent)
    kept = images.with_ids(embedded.ids)
    rows = sample_rows(len(kept), _CHECKED_IMAGES, seed=0)
    origin["digests"] = {kept.ids[row]: digest(kept, row) for row in rows}
    return replace(embedded, meta=embedded.meta | {KEY: origin})


def with_absolute_origin(file: Path, embedded: Embeddings) -> Embeddings:
    """The embeddings of `file`, with the relative path of their images resolved."""
    origin = embedded.meta.get(KEY)
    if not (isinstance(origin, dict) and isinstance(origin.get("relative"), str)):
        return embedded
    beside = os.path.normpath(file.absolute().parent / origin["relative"])
    return replace(embedded, meta=embedded.meta | {KEY: origin | {"relative": beside}})


def has_origin(data: ImageSet | Embeddings) -> bool:
    return isinstance(data, ImageSet) or isinstance(data.meta.get(KEY), dict)


def root_of(data: ImageSet | Embeddings) -> Path | None:
    """The folder or file that the ids are relative to, or were when they were embedded."""
    origin = data._origin if isinstance(data, ImageSet) else data.meta.get(KEY)
    places = [*map(Path, _places(origin))] if isinstance(origin, dict) else []
    return next((place for place in places if place.exists()), places[-1] if places else None)


def _places(origin: dict[str, Any]) -> list[str]:
    return [*dict.fromkeys(str(origin[key]) for key in ("relative", "path") if key in origin)]


def images_of(data: ImageSet | Embeddings) -> ImageSet:
    """The images of the data, row for row. An error's message is one complete sentence."""
    if isinstance(data, ImageSet):
        return data
    if not has_origin(data):
        raise FerrymanError(f"{data.name} holds embeddings, and does not say where its images are.")
    origin = data.meta[KEY]
    for place in _places(origin):
        try:
            selection = Selection(
                place, origin["split"], origin["domain"], column_rule=ColumnRule.UNREAD
            )
            selection.every_file = Composite.of(data.meta).first_bands
            found = read_images(place_of(place), selection)
            row_of = {image_id: row for row, image_id in enumerate(found.ids)}
            if all(digest(found, row_of[i]) == then for i, then in origin["digests"].items()):
                found = found.take(np.array([row_of[image_id] for image_id in data.ids]))
                found = found.read_with(Composite.of(data.meta))
                return replace(found, samples=data.samples, warnings=[])
        except StorageError:
            raise
        except (FerrymanError, KeyError, AttributeError, OSError, UnreadableImageError):
            continue
    raise FerrymanError(
        f"The images of {data.name} have moved from {origin.get('path')}, or have changed."
    )


def images_if_any(data: ImageSet | Embeddings, ids: list[str], otherwise: str) -> ImageSet | None:
    """The images with these ids. If they have moved, it warns and adds `otherwise`."""
    try:
        return images_of(data).with_ids(ids) if has_origin(data) else None
    except FerrymanError as error:
        warn(f"{error} {otherwise}")
        return None


def digest(images: ImageSet, row: int) -> str:
    """A digest of the image as it is stored, in twelve hexadecimal digits."""
    raw, found = images.raw(row), hashlib.sha256()
    for part in raw.files if isinstance(raw, BandFiles) else [raw]:
        if isinstance(part, Path):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: found)
        else:
            found.update(part if isinstance(part, bytes) else part.tobytes())
    return found.hexdigest()[:12]
