"""The geometry of a `Preprocessing`, on a Pillow image."""

import math

from PIL import Image

from ferryman.core.preprocessing import Preprocessing

_MOST_PIXELS = 2**23


def centre_crop(image: Image.Image, wanted: Preprocessing) -> Image.Image:
    size, shorter = wanted.image_size, wanted.resized_side
    width, height = (
        shorter if wanted.squash else shorter * side // min(image.size) for side in image.size
    )
    rounded = math.floor if wanted.crop_rounds_down else round
    left, top = rounded((width - size) / 2), rounded((height - size) / 2)
    right, bottom = left + size, top + size
    method = Image.Resampling[wanted.interpolation.upper()]
    if width * height <= _MOST_PIXELS:
        return image.resize((width, height), method).crop((left, top, right, bottom))
    # Only the centre of a thin strip is resampled, or it would become a huge image.
    x, y = image.width / width, image.height / height
    box = (left * x, top * y, min(right * x, image.width), min(bottom * y, image.height))
    return image.resize((size, size), method, box)
