"""The geometry of a `Preprocessing`, on a Pillow image."""

from PIL import Image

from ferryman.core.preprocessing import Preprocessing

_MOST_PIXELS = 2**23


def resized(image: Image.Image, wanted: Preprocessing) -> Image.Image:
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
