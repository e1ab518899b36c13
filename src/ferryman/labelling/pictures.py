"""The images of a set as the page shows them."""

import io
import threading
from collections.abc import Callable

from PIL import Image

from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet

_SIDES = {False: 192, True: 1_200}
Drawing = Callable[[int, Image.Image, bool], Image.Image]


class Pictures:
    def __init__(self, images: ImageSet, ids: list[str], drawn: Drawing | None = None) -> None:
        row_of = {each: row for row, each in enumerate(images.ids)}
        self._images, self._rows, self._drawn = images, [row_of[each] for each in ids], drawn
        self._reading = threading.Lock()  # An archive has one position.

    def jpeg(self, row: int, large: bool) -> bytes:
        with self._reading:
            raw = self._images._to_decode(self._rows[row])
        side = _SIDES[large]
        image = decode(raw, side).copy()
        image.thumbnail((side, side))
        return as_jpeg(self._drawn(row, image, large) if self._drawn else image)


def as_jpeg(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return file.getvalue()
