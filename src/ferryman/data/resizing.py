"""The ways an image becomes a square of stored pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.preprocessing import Preprocessing
from ferryman.core.resampling import centre_crop
from ferryman.data.decoding import RawImage, decode

# The square pixels, and the height and width that they were made from.
Resized = tuple[np.ndarray, tuple[int, int]]


@dataclass(frozen=True)
class WholeImage:
    """All of the image, squashed. Random crops undo the squash through the recorded shape."""

    size: int

    def __call__(self, raw: RawImage) -> Resized:
        image = decode(raw, at_least=self.size)
        square = image.resize((self.size, self.size), Image.Resampling.BILINEAR)
        return np.asarray(square), (image.height, image.width)


@dataclass(frozen=True)
class CentreCrop:
    """An encoder's own preprocessing, short of normalising."""

    preprocessing: Preprocessing
    draft: bool = True  # A large JPEG may be decoded at a smaller size, which is much quicker.

    @property
    def size(self) -> int:
        return self.preprocessing.image_size

    def __call__(self, raw: RawImage) -> Resized:
        shorter = self.preprocessing.resized_side
        # Decoding at no less than twice the size keeps the result close to a full decode.
        image = decode(raw, at_least=2 * shorter if self.draft else None)
        return np.asarray(centre_crop(image, self.preprocessing)), (image.height, image.width)


@dataclass(frozen=True)
class Transformed:
    """A network's own transform, from a Pillow image to its finished (C, H, W) input.

    Its values are not 8-bit, so they cannot be kept as pixels.
    """

    transform: Callable[[Image.Image], Any]

    def __call__(self, raw: RawImage) -> Resized:
        image = decode(raw)
        values = np.asarray(self.transform(image), np.float32)
        return np.moveaxis(values, 0, -1), (image.height, image.width)


Resize = WholeImage | CentreCrop
