"""Small JPEGs for pages."""

import io
from collections.abc import Iterable

from PIL import Image

from ferryman.data.decoding import RawImage
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import WholeImage

_SIZE = 96


def thumbnails(images: ImageSet | None, ids: Iterable[str]) -> dict[str, bytes]:
    """By id. An image that cannot be read has none."""
    if images is None:
        return {}
    wanted, failures = images.with_ids(ids), dict[int, str]()
    made = [*map_images(wanted, _thumbnail, None, failures)]
    read = (image for row, image in enumerate(wanted.ids) if row not in failures)
    return dict(zip(read, made, strict=True))


def _thumbnail(raw: RawImage) -> bytes:
    file = io.BytesIO()
    Image.fromarray(WholeImage(_SIZE)(raw)[0][..., :3]).save(file, "JPEG", quality=85)
    return file.getvalue()
