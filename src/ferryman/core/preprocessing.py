"""The size, crop and normalisation that an encoder expects of its images."""

import math
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL import Image

WHOLE, CROP = "whole", "crop"
_NEWER = ("bgr", "pad")
_MOST_PIXELS = 2**23


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `image_size / crop_share`, cut out the centre, and normalise."""

    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_share: float = 1.0
    interpolation: str = "bilinear"
    squash: bool = False  # Scale both sides to that length, ignoring the proportions.
    crop_rounds_down: bool = False  # As transformers places a crop. torchvision rounds to even.
    bgr: bool = False  # Reverse the channels, after normalising.
    pad: tuple[int, ...] = ()  # Scale the longer side to that length, and fill with this colour.

    def to_dict(self) -> dict[str, Any]:
        """The stored form. Newer keys appear only when set, since fingerprints depend on it."""
        return {key: value for key, value in asdict(self).items() if key not in _NEWER or value}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preprocessing":
        values: dict[str, Any] = {k: tuple(v) if type(v) is list else v for k, v in stored.items()}
        return cls(**values)

    @property
    def resized_side(self) -> int:
        return int(self.image_size / self.crop_share + 1e-6)

    @property
    def is_whole(self) -> bool:
        return self.squash and self.crop_share == 1

    def with_resize(self, resize: str | None) -> "Preprocessing":
        """A copy that follows --resize. With `CROP`, an existing crop is kept."""
        if resize == WHOLE:
            return replace(self, squash=True, crop_share=1.0, pad=())
        if resize == CROP and (self.is_whole or self.pad):
            return replace(self, squash=False, pad=())
        return self

    def scaled(self, width: int, height: int) -> tuple[int, int]:
        """The size of an image before its centre is cut out."""
        side = self.resized_side
        if self.squash:
            return side, side
        if self.pad:
            longest = max(width, height)
            return max(1, round(side * width / longest)), max(1, round(side * height / longest))
        return side * width // min(width, height), side * height // min(width, height)

    def top_left(self, scaled: tuple[int, int]) -> tuple[int, int]:
        """Where the network's input starts in the scaled image. Padding makes it negative."""
        size, rounded = self.image_size, math.floor if self.crop_rounds_down else round
        left, top = (rounded((n - size) / 2) if n >= size else -((size - n) // 2) for n in scaled)
        return left, top


def resized(image: "Image.Image", wanted: Preprocessing) -> "Image.Image":
    """The image, scaled and then cropped or padded as `wanted` says."""
    from PIL import Image

    size, (width, height) = wanted.image_size, wanted.scaled(*image.size)
    left, top = wanted.top_left((width, height))
    right, bottom = left + size, top + size
    method = Image.Resampling[wanted.interpolation.upper()]
    if wanted.pad:
        ground = Image.new(image.mode, (size, size), wanted.pad[: len(image.getbands())])
        ground.paste(image.resize((width, height), method), (-left, -top))
        return ground
    if width * height <= _MOST_PIXELS or min(left, top) < 0:
        return image.resize((width, height), method).crop((left, top, right, bottom))
    # Only the centre of a thin strip is resampled, or it would become a huge image.
    x, y = image.width / width, image.height / height
    box = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
    return image.resize((size, size), method, box)
