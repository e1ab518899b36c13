"""What the layouts that hold images as one array have in common."""

from typing import Any

import numpy as np

from ferryman.core.embeddings import named_labels
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn
from ferryman.data.containers.base import Container
from ferryman.data.containers.unpacking import mapped_bytes
from ferryman.data.images import ImageSet
from ferryman.data.rasters.from_array import FloatsTo255


def from_stack(source: str, pixels: np.ndarray, labels: Any = None, names: Any = None) -> ImageSet:
    """Ids are row numbers. Floats run to 1 or, if any in the whole array is larger, to 255."""
    if not pixels.size:
        raise FerrymanError(f"{source} holds no images. Download or write it again.")
    labels = np.full(len(pixels), -1) if labels is None else np.asarray(labels)
    if labels.shape[:1] != (len(pixels),):
        raise FerrymanError(
            f"{source} has {len(pixels):,} images but {labels.size:,} labels. "
            "One of its files is incomplete or belongs elsewhere: replace it."
        )
    labels, classes = named_labels(labels, names, source)
    rescale = pixels.dtype.kind == "f" and pixels.max() > 1.001 and pixels.min() >= 0
    ids = list(map(str, range(len(pixels))))
    return ImageSet(
        source,
        Samples.of(labels, classes, ids),
        lambda i: FloatsTo255(pixels[i]) if rescale else pixels[i],
    )


def records(container: Container, name: str, length: int) -> np.ndarray:
    """A headerless file as rows of `length` bytes."""
    content = mapped_bytes(container, name)
    if not len(content) or len(content) % length:
        raise FerrymanError(
            f"{container.describe(name)} has {len(content):,} bytes, which is not a whole number "
            f"of {length:,}-byte records. It is incomplete: download it again."
        )
    return content.reshape(-1, length)


def names_in(container: Container, name: str) -> list[str] | None:
    """A text file's lines, without blank ones, or None if there is no such file."""
    if not container.has(name):
        return None
    text, unicode = decode_text(container.start_of(name, 2**20), container.describe(name))
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if not unicode:
        warn(not_unicode(container.describe(name), names))
    return names
