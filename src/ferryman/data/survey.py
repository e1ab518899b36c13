"""What a set really holds: the sizes of its images, unreadable files and duplicates."""

import hashlib
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import counted
from ferryman.core.warnings import warn
from ferryman.data.decoding import ToDecode, content_digest, decode, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import Omissions, describe_failures, map_images, with_omissions

_FIRST_IMAGES, _SIDE_IF_HUGE = 32, 512


@dataclass(frozen=True)
class Survey:
    readable: ImageSet
    sizes: dict[str, dict[str, int]]
    unreadable: dict[str, str]
    duplicates: list[list[str]]


def survey(images: ImageSet) -> Survey:
    """Decode every image once, and warn of what is wrong."""
    failures, omissions = dict[int, str](), Omissions(images._composite)
    seen = list(map_images(images, _size_and_digest, "Reading", failures, omissions))
    warn(*with_omissions(images, omissions.messages()).warnings)
    readable = images.take(np.setdiff1d(np.arange(len(images)), list(failures)))
    groups = defaultdict(list)
    for image_id, (_, digest) in zip(readable.ids, seen, strict=True):
        groups[digest].append(image_id)
    duplicates = [group for group in groups.values() if len(group) > 1]
    if duplicates:
        copies = sum(len(group) - 1 for group in duplicates)
        warn(f"{images.name} has {counted(copies, 'exact duplicate')} of other images.")
    if failures:
        warn(f"{images.name}: {describe_failures(images, failures)}.")
    sides = zip(("width", "height"), np.array([size for size, _ in seen]).T, strict=False)
    sizes = {
        k: {"min": int(v.min()), "median": int(np.median(v)), "max": int(v.max())} for k, v in sides
    }
    unreadable = {images.ids[row]: failures[row] for row in sorted(failures)}
    return Survey(readable, sizes, unreadable, duplicates)


def with_early_warnings(images: ImageSet) -> ImageSet:
    """The images, with warnings about what decoding loses in the first few of them."""
    first, omissions = (
        images.take(np.arange(len(images))[:_FIRST_IMAGES]),
        Omissions(images._composite),
    )
    deque(map_images(first, lambda raw: decode(raw, 1).mode, None, {}, omissions), 0)
    among = f"among the first {len(first)} images, " * (len(first) < len(images))
    return with_omissions(images, [among + each for each in omissions.messages()])


def near_duplicate_ids(data: Embeddings) -> list[list[str]]:
    """The groups of ids whose embeddings are nearly the same, with a warning if there are any."""
    from ferryman.stats.duplicates import near_duplicate_groups  # `load_images` needs no SciPy.

    groups = near_duplicate_groups(data.unrefined.embeddings)
    if groups:
        copies = sum(len(rows) - 1 for rows in groups)
        warn(
            f"{data.name}: "
            f"{counted(copies, 'image is a near duplicate', 'images are near duplicates')} of "
            "others."
        )
    return [[data.ids[row] for row in rows] for rows in groups]


def _size_and_digest(raw: ToDecode) -> tuple[tuple[int, int], bytes]:
    decoded = decode_bands(raw, _SIDE_IF_HUGE, draft=False)
    if decoded.size != decoded.groups[0].size:  # A small copy would hide a small difference.
        return decoded.size, content_digest(raw)
    digest = hashlib.blake2b(repr(decoded.size).encode(), digest_size=12)
    for image in decoded.groups:
        digest.update(image.tobytes())
    return decoded.size, digest.digest()
