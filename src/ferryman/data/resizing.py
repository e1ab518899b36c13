"""The ways an image becomes a square of stored pixels."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from ferryman.core.preprocessing import Preprocessing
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
    """An encoder's own preprocessing, short of normalising, with torchvision's rounding."""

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
        left, top = round((width - self.size) / 2), round((height - self.size) / 2)
        # Only the centre is resampled, so a thin strip never becomes a huge image.
        x, y = image.width / width, image.height / height
        right, bottom = (left + self.size) * x, (top + self.size) * y
        box = (left * x, top * y, min(right, image.width), min(bottom, image.height))
        method = Image.Resampling[self.preprocessing.interpolation.upper()]
        return np.asarray(image.resize((self.size, self.size), method, box)), shape


Resize = WholeImage | CentreCrop
