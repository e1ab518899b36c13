"""Cut a set into parts that can be sent to another process, and recognised in a later one."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.data.decoding import ToDecode, content_digest
from ferryman.data.images import ImageSet, ImagesOrEmbeddings, Unread
from ferryman.data.rasters.raster import UnreadableImageError

PART_SIZE = 2_048  # At 224 px, a part's pixels take 300 MB.


def parts_of(data: ImagesOrEmbeddings) -> Iterator[ImagesOrEmbeddings]:
    """Each holds its own rows and nothing else of the set. Of a file, it holds only the name."""
    samples = replace(data.samples, columns=dict(data.samples.columns))  # Each is read once.
    whole = replace(data, samples=samples)
    for start in range(0, len(data), PART_SIZE):
        part = whole.take(np.arange(start, min(start + PART_SIZE, len(data))))
        if isinstance(part, ImageSet):
            images = [_located(part, row) for row in range(len(part))]
            part = replace(part, _fetch=images.__getitem__, _rows=None, _stamp=None, _masks=None)
        yield part


def _located(images: ImageSet, row: int) -> Unread | ToDecode:
    try:
        return images._located(row)
    except UnreadableImageError:  # It is reported with its part.
        return ToDecode(b"", images._composite)


def digest_of(part: ImagesOrEmbeddings, job: str) -> str:
    """It changes with the job, and with any image, label or column. No file is read for it."""
    samples = part.samples
    described = [job, part.ids, part.labels.tolist(), part.class_names]
    described += [(name, values.tolist()) for name, values in samples.columns.items()]
    digest = hashlib.sha256(ascii(described).encode())
    if samples.tags:
        digest.update(samples.tags.known.tobytes())
    if isinstance(part, Embeddings):
        digest.update(part.embeddings.tobytes())
        return digest.hexdigest()
    versions: dict[tuple[int, str], bytes] = {}
    for image in map(part._located, range(len(part))):
        if not isinstance(image, Unread):
            with suppress(UnreadableImageError):
                digest.update(content_digest(image))
            continue
        for name in image.files:
            if (key := (id(image.container), name)) not in versions:
                versions[key] = ascii((name, image.container.version(name))).encode()
            digest.update(versions[key])
    return digest.hexdigest()
