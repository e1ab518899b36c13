"""Decode every image once, to see what a set really holds."""

import hashlib
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np

from ferryman.core.warnings import warn
from ferryman.data.decoding import ToDecode, decode, decode_bands
from ferryman.data.digests import content_digest
from ferryman.data.images import ImageSet
from ferryman.data.omissions import Omissions
from ferryman.data.parallel import describe_failures, map_images, with_omissions

_GLANCED_AT, _SIDE_IF_HUGE = 32, 512


@dataclass(frozen=True)
class Survey:
    readable: ImageSet
    sizes: dict[str, dict[str, int]]
    unreadable: dict[str, str]
    duplicates: list[list[str]]


def survey(images: ImageSet) -> Survey:
    failures, omissions = dict[int, str](), Omissions(images._composite)
    seen = list(map_images(images, _size_and_digest, "Reading", failures, omissions))
    warn(*with_omissions(images, omissions.told()).warnings)
    readable = images.take(np.setdiff1d(np.arange(len(images)), list(failures)))
    groups = defaultdict(list)
    for image_id, (_, digest) in zip(readable.ids, seen, strict=True):
        groups[digest].append(image_id)
    duplicates = [group for group in groups.values() if len(group) > 1]
    if duplicates:
        copies = sum(len(group) - 1 for group in duplicates)
        warn(f"{images.name}: {copies:,} images are exact duplicates of others.")
    if failures:
        warn(f"{images.name}: {describe_failures(images, failures)}.")
    sides = zip(("width", "height"), np.array([size for size, _ in seen]).T, strict=False)
    sizes = {
        k: {"min": int(v.min()), "median": int(np.median(v)), "max": int(v.max())} for k, v in sides
    }
    unreadable = {images.ids[row]: failures[row] for row in sorted(failures)}
    return Survey(readable, sizes, unreadable, duplicates)


def glanced_at(images: ImageSet) -> ImageSet:
    """With warnings of what decoding leaves out of the first few."""
    first, omissions = (
        images.take(np.arange(len(images))[:_GLANCED_AT]),
        Omissions(images._composite),
    )
    deque(map_images(first, lambda raw: decode(raw, 1).mode, None, {}, omissions), 0)
    among = f"of the first {len(first)}, " * (len(first) < len(images))
    return with_omissions(images, [among + each for each in omissions.told()])


def _size_and_digest(raw: ToDecode) -> tuple[tuple[int, int], bytes]:
    decoded = decode_bands(raw, _SIDE_IF_HUGE, draft=False)
    if decoded.size != decoded.groups[0].size:  # A small copy would hide a small difference.
        return decoded.size, content_digest(raw)
    digest = hashlib.blake2b(repr(decoded.size).encode(), digest_size=12)
    for image in decoded.groups:
        digest.update(image.tobytes())
    return decoded.size, digest.digest()
