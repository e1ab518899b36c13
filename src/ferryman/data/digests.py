"""Know an image by its content, whatever its name, place or date."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from ferryman.data.decoding import ToDecode, decode_bands
from ferryman.data.rasters.from_array import BandFiles, FloatsTo255
from ferryman.data.rasters.raster import UnreadableImageError


def content_digest(raw: ToDecode) -> bytes:
    """A digest of an image's content. Images with equal digests decode to equal pixels."""
    stored = raw.stored
    if isinstance(stored, Path):
        try:
            with stored.open("rb") as file:
                kind, content = "file", hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise UnreadableImageError(error.strerror) from error
    elif isinstance(stored, BandFiles):
        parts = (content_digest(ToDecode(file, raw.composite)) for file in stored.files)
        kind, content = "bands", hashlib.sha256(b"".join(parts))
    elif isinstance(stored, bytes):
        kind, content = "file", hashlib.sha256(stored)
    elif isinstance(stored, Image.Image):  # Its palette, turn and transparency matter too.
        groups = decode_bands(raw).groups
        kind = f"{groups[0].size} {raw.omitted}"
        content = hashlib.sha256(b"".join(image.tobytes() for image in groups))
    else:
        values = np.asarray(stored.values if isinstance(stored, FloatsTo255) else stored)
        kind = f"{type(stored).__name__} {values.dtype.str} {values.shape}"
        content = hashlib.sha256(values.tobytes())
    return hashlib.sha256(content.digest() + f"{kind} {raw.composite!r}".encode()).digest()
