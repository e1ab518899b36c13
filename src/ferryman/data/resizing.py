"""The ways in which an image is resized: for a network, for training, or as a thumbnail."""

import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.preprocessing import Preprocessing, resized
from ferryman.data.decoding import Decoded, RawImage, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images

# The square pixels, and the height and width that they were made from.
Resized = tuple[np.ndarray, tuple[int, int]]
_SIDE_FOR_A_TRANSFORM = 2_048
_THUMBNAIL_SIDE = 96


@dataclass(frozen=True)
class WholeImage:
    """The whole image, squashed to a square, from which random crops are taken."""

    size: int

    def __call__(self, raw: RawImage) -> Resized:
        sides = self.size, self.size
        decoded = decode_bands(raw, at_least=self.size)
        return _each_group(decoded, lambda image: image.resize(sides, Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class NetworkInput:
    """An encoder's own preprocessing, except for normalising."""

    preprocessing: Preprocessing
    draft: bool = True  # A large JPEG may be decoded at a smaller size, which is much quicker.

    @property
    def size(self) -> int:
        return self.preprocessing.image_size

    @property
    def whole(self) -> bool:
        return self.preprocessing.is_whole

    def __call__(self, raw: RawImage) -> Resized:
        # Decoding at no less than twice the size keeps the result close to a full decode.
        decoded = decode_bands(raw, 2 * self.preprocessing.resized_side, self.draft)
        return _each_group(decoded, lambda image: resized(image, self.preprocessing))


@dataclass(frozen=True)
class Transformed:
    """A network's own transform, from a Pillow image to its finished (C, H, W) input.

    Its values are not 8-bit, so they cannot be kept as pixels.
    """

    transform: Callable[[Image.Image], Any]
    whole: bool = False  # Whether it is known to scale the whole image.

    def __call__(self, raw: RawImage) -> Resized:
        (image,) = decode_bands(raw, _SIDE_FOR_A_TRANSFORM, draft=False).groups
        values = np.asarray(self.transform(image), np.float32)
        return np.moveaxis(values, 0, -1), (image.height, image.width)


def _each_group(decoded: Decoded, resize: Callable[[Image.Image], Image.Image]) -> Resized:
    first, *others = (np.asarray(resize(image)) for image in decoded.groups)
    pixels = np.dstack([first, *others])[..., : decoded.channels] if others else first
    return pixels, decoded.groups[0].size[::-1]


Resize = WholeImage | NetworkInput


def thumbnails(
    images: ImageSet | None, ids: Iterable[str], side: int = _THUMBNAIL_SIDE
) -> dict[str, bytes]:
    """Small JPEGs for pages, by id. An image that cannot be read has none."""
    if images is None:
        return {}
    wanted, failures = images.with_ids(ids), dict[int, str]()
    made = [*map_images(wanted, partial(_thumbnail, side), None, failures)]
    read = (image for row, image in enumerate(wanted.ids) if row not in failures)
    return dict(zip(read, made, strict=True))


def _thumbnail(side: int, raw: RawImage) -> bytes:
    file = io.BytesIO()
    Image.fromarray(WholeImage(side)(raw)[0][..., :3]).save(file, "JPEG", quality=85)
    return file.getvalue()
