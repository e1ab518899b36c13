"""The ways an image becomes a square of stored pixels."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ferryman.core.preprocessing import Preprocessing
from ferryman.data.decoding import RawImage, decode

# The square pixels, and the height and width that they were made from.
Resized = tuple[np.ndarray, tuple[int, int]]
_MOST_ELONGATED = 4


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

    @property
    def size(self) -> int:
        return self.preprocessing.image_size

    def __call__(self, raw: RawImage) -> Resized:
        shorter = int(self.size / self.preprocessing.crop_share + 1e-6)
        # Decoding at no less than twice the size keeps the result close to a full decode.
        image = decode(raw, at_least=2 * shorter)
        shape = image.height, image.width
        width, height = (
            shorter if self.preprocessing.squash else shorter * side // min(shape)
            for side in image.size
        )
        rounded = math.floor if self.preprocessing.crop_rounds_down else round
        left, top = rounded((width - self.size) / 2), rounded((height - self.size) / 2)
        right, bottom = left + self.size, top + self.size
        method = Image.Resampling[self.preprocessing.interpolation.upper()]
        if max(width, height) <= _MOST_ELONGATED * shorter:
            centre = image.resize((width, height), method).crop((left, top, right, bottom))
        else:  # Only the centre of a thin strip is resampled, or it would become a huge image.
            x, y = image.width / width, image.height / height
            box = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
            centre = image.resize((self.size, self.size), method, box)
        return np.asarray(centre), shape


Resize = WholeImage | CentreCrop
