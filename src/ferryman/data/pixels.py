"""Decode a set once, to one `uint8` array."""

import atexit
import hashlib
import math
import os
import secrets
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.core.scratch import cache_folder
from ferryman.data.cache import Entry
from ferryman.data.decoding import decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import Omissions, map_images, with_omissions, without_unreadable
from ferryman.data.resizing import Resize


@dataclass(frozen=True)
class Pixels:
    images: ImageSet  # The readable ones, row for row.
    array: np.ndarray  # (N, size, size, channels)
    shapes: np.ndarray  # (N, 2): height and width before resizing
    fingerprint: str


def load_pixels(
    images: ImageSet, resize: Resize, skip_unreadable: bool = False, *, on_disk: bool = False
) -> Pixels:
    """Decode every image, into memory if they fit and `on_disk` is off, else into the cache."""
    if on_disk or not fits_in_memory(images, resize):
        return _through_cache(images, resize, skip_unreadable)
    array = np.empty(shape_of(images, resize), np.uint8)
    shapes, failures, fingerprint, omitted = _decode(images, resize, array.__setitem__)
    images = without_unreadable(with_omissions(images, omitted), failures, skip_unreadable)
    return Pixels(images, array[: len(images)], shapes, fingerprint)


def _decode(
    images: ImageSet, resize: Resize, store: Callable[[int, np.ndarray], object]
) -> tuple[np.ndarray, dict[int, str], str, list[str]]:
    shapes = np.empty((len(images), 2), np.int32)
    failures: dict[int, str] = {}
    digest, omissions = hashlib.sha256(), Omissions(images._composite)
    decoded = map_images(images, resize, "Decoding", failures, omissions)
    for row, (pixels, shape) in enumerate(decoded):
        store(row, pixels)
        shapes[row] = shape
        digest.update(pixels.tobytes())
    return (
        shapes[: len(images) - len(failures)],
        failures,
        digest.hexdigest()[:16],
        omissions.messages(),
    )


def _through_cache(images: ImageSet, resize: Resize, skip_unreadable: bool) -> Pixels:
    stamp = images.stamp()
    entry = Entry.called(_cache_key(images, resize) if stamp else secrets.token_hex(8))
    if stamp is None:  # Nothing tells when arrays in memory change, so theirs is never reused.
        atexit.register(entry.remove)
    with entry.locked():
        index = entry.index()
        if index is None or index["stamp"] != stamp:
            index = _build(entry, images, resize, stamp)
        failures = {int(row): cause for row, cause in index["unreadable"].items()}
        images = with_omissions(images, index["omitted"])
        images = without_unreadable(images, failures, skip_unreadable)
        array = np.memmap(entry.pixels, np.uint8, "r", shape=shape_of(images, resize))
        return Pixels(images, array, np.load(entry.shapes), index["fingerprint"])


def _cache_key(images: ImageSet, resize: Resize) -> str:
    """A key that ignores the files' content, so that changed files replace their old entry."""
    digest = hashlib.sha256(ascii((Path(images.name).absolute(), resize)).encode())
    digest.update(repr(images._composite).encode())
    for image_id in images.ids:
        digest.update(ascii(image_id).encode())
    return digest.hexdigest()[:16]


def _build(entry: Entry, images: ImageSet, resize: Resize, stamp: str | None) -> dict[str, Any]:
    try:
        entry.begin(math.prod(shape_of(images, resize)))
        with entry.pixels.open("wb") as file:
            decoded = _decode(images, resize, lambda _, pixels: file.write(pixels.tobytes()))
            file.flush()
            os.fsync(file.fileno())
        shapes, failures, fingerprint, omitted = decoded
        np.save(entry.shapes, shapes)
        index = {"source": images.name, "n": len(shapes), "size": resize.size, "stamp": stamp}
        index |= {"fingerprint": fingerprint, "unreadable": failures, "omitted": omitted}
        index |= {"channels": images._composite.channels}
        entry.finish(index)
    except BaseException:
        entry.remove()
        raise
    return index


def typical_side(images: ImageSet, longer: bool = False) -> int | None:
    """The median shorter or longer side of a sample, or None if none of it is readable."""
    sample = images.take(sample_rows(len(images), 32, seed=0))
    sides = list(
        map_images(sample, lambda raw: sorted(decode_bands(raw, 512).size)[longer], None, {})
    )
    return int(np.median(sides)) if sides else None


def memory_allowance() -> float:
    """The bytes of pixels to keep in memory: FERRYMAN_MEMORY_MB, or an eighth of the machine's."""
    if setting := os.environ.get("FERRYMAN_MEMORY_MB"):
        if not setting.isdecimal():
            raise FerrymanError(f"FERRYMAN_MEMORY_MB is {setting!r}. Set it to a whole number.")
        return int(setting) * 2**20
    if not hasattr(os, "sysconf"):
        return 2**30
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 8


def shape_of(images: ImageSet, resize: Resize) -> tuple[int, int, int, int]:
    return len(images), resize.size, resize.size, images._composite.channels


def fits_in_memory(images: ImageSet, resize: Resize) -> bool:
    return math.prod(shape_of(images, resize)) <= memory_allowance()


def fits_on_disk(images: ImageSet, resize: Resize) -> bool:
    place = next(p for p in (cache_folder(), *cache_folder().absolute().parents) if p.exists())
    return 2 * math.prod(shape_of(images, resize)) < shutil.disk_usage(place).free
