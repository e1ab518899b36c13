"""Decode a set once, to one `uint8` array."""

import hashlib
import os
from dataclasses import dataclass

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.sampling import sample_rows
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images, without_unreadable
from ferryman.data.resizing import Resize


@dataclass(frozen=True)
class Pixels:
    images: ImageSet  # The readable ones, row for row.
    array: np.ndarray  # (N, size, size, 3)
    shapes: np.ndarray  # (N, 2): height and width before resizing
    fingerprint: str


def decode_all(images: ImageSet, resize: Resize, skip_unreadable: bool = False) -> Pixels:
    array = np.empty((len(images), resize.size, resize.size, 3), np.uint8)
    shapes = np.empty((len(images), 2), np.int32)
    failures: dict[int, str] = {}
    digest = hashlib.sha256()
    for row, (pixels, shape) in enumerate(map_images(images, resize, "Decoding", failures)):
        array[row], shapes[row] = pixels, shape
        digest.update(pixels.tobytes())
    images = without_unreadable(images, failures, skip_unreadable)
    return Pixels(images, array[: len(images)], shapes[: len(images)], digest.hexdigest()[:16])


def typical_side(images: ImageSet) -> int | None:
    """The median shorter side of a sample, or None if none of the sample is readable."""
    sample = images.take(sample_rows(len(images), 32, seed=0))
    sides = list(map_images(sample, lambda raw: min(decode(raw).size), None, {}))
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


def fits_in_memory(images: ImageSet, resize: Resize) -> bool:
    return len(images) * resize.size**2 * 3 <= memory_allowance()
