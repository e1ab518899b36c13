"""A scene of any size, and a set of them of which only a few are open at a time."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import progress
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import without_unreadable
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.data.scenes.georeference import Georeference
from ferryman.data.scenes.readers import Part, Reader, as_unreadable, reader_of
from ferryman.data.scenes.tissue import tissue_in

Box = tuple[float, float, float, float]  # Left, top, right and bottom, in a scene's pixels.
_MOST_OPEN = 4
_FILTER_REACH = 2
_OVERVIEW_SIDE, _FINEST_OVERVIEW = 2_048, 16
_MOST_READ_AT_ONCE = 2**24  # Pixels.
_COARSEST_WITH_GLASS = 1e-4  # Metres per pixel.


@dataclass(frozen=True)
class Window:
    """The `pixels` (H, W, C) are `known` where the scene has data and is not blank glass."""

    pixels: np.ndarray
    known: np.ndarray


class Scene:
    """`pixel_size` is in metres. Several threads may read at once."""

    def __init__(self, name: str, reader: Callable[[], Reader], lock: Any) -> None:
        self.id, self._reader, self._lock = name, reader, lock
        opened = reader()
        self.size, self.pixel_size, self.is_slide = opened.size, opened.pixel_size, opened.is_slide
        self.georeference: Georeference | None = opened.georeference

    @property
    def box(self) -> Box:
        return 0, 0, *self.size

    def read(self, box: Box, size: tuple[int, int]) -> Window:
        """The `box`, scaled to this width and height. Windows that meet fit together exactly."""
        pixels, known = self._scaled(box, size)
        return Window(pixels, known & self._on_tissue(box, size))

    def known(self, box: Box, size: tuple[int, int]) -> np.ndarray:
        return self._on_tissue(box, size) if self.is_slide else self.read(box, size).known

    def overview(self, side: int) -> Window:
        """The whole scene, no larger than this."""
        return self.read(self.box, self._fitted(side))

    def pixel_area(self, x: float, y: float) -> float | None:
        """In square metres."""
        if self.georeference:
            return self.georeference.pixel_area(x, y)
        return self.pixel_size and self.pixel_size**2

    def _fitted(self, side: float) -> tuple[int, int]:
        width, height = (max(1, round(each * min(1, side / max(self.size)))) for each in self.size)
        return width, height

    def _scaled(self, box: Box, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        left, top, right, bottom = box
        if (right - left) * (bottom - top) > _MOST_READ_AT_ONCE and size[1] > 1:
            rows = size[1] // 2  # In halves, since the file may have no pyramid.
            cut = top + (bottom - top) * rows / size[1]
            upper = self._scaled((left, top, right, cut), (size[0], rows))
            lower = self._scaled((left, cut, right, bottom), (size[0], size[1] - rows))
            return np.vstack([upper[0], lower[0]]), np.vstack([upper[1], lower[1]])
        shrink = min((right - left) / size[0], (bottom - top) / size[1])
        margin = _FILTER_REACH * max(1, shrink) + 1
        outer = (
            max(0, math.floor(left - margin)),
            max(0, math.floor(top - margin)),
            min(self.size[0], math.ceil(right + margin)),
            min(self.size[1], math.ceil(bottom + margin)),
        )
        try:
            with self._lock, as_unreadable():
                part = self._reader().part(outer, shrink)
        except UnreadableImageError as error:
            raise FerrymanError(f"{self.id} cannot be read: {error}. Replace it.") from error
        return _resized(part, box, size)

    def _on_tissue(self, box: Box, size: tuple[int, int]) -> np.ndarray:
        if (tissue := self._tissue) is None:
            return np.ones(size[::-1], bool)
        return _nearest(tissue, self.box, box, size)

    @cached_property
    def _tissue(self) -> np.ndarray | None:
        if not (self.is_slide or (self.pixel_size or 1) < _COARSEST_WITH_GLASS):
            return None
        size = self._fitted(min(_OVERVIEW_SIDE, max(self.size) / _FINEST_OVERVIEW))
        step = self.pixel_size and self.pixel_size * self.size[0] / size[0]
        return tissue_in(self._scaled(self.box, size)[0], step)


def _resized(part: Part, box: Box, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    pixels, known = part.pixels, part.known
    if known.any() and not known.all():  # Black would bleed into the data, and look like an edge.
        pixels = np.where(known[..., None], pixels, pixels[known].mean(axis=0).astype(np.uint8))
    sides = np.tile(known.shape[::-1], 2)
    scale = sides / np.tile(np.subtract(part.box[2:], part.box[:2]), 2)
    inner = tuple((np.subtract(box, part.box[:2] * 2) * scale).clip(0, sides).tolist())
    planes = [pixels] if pixels.shape[2] == 3 else np.moveaxis(pixels, 2, 0)
    scaled = [
        Image.fromarray(each).resize(size, Image.Resampling.BICUBIC, inner) for each in planes
    ]
    return np.dstack([*map(np.asarray, scaled)]), _nearest(known, part.box, box, size)


def _nearest(values: np.ndarray, covered: Box, box: Box, size: tuple[int, int]) -> np.ndarray:
    places = []
    for axis, n in enumerate(values.shape[::-1]):
        centres = (
            box[axis] + (np.arange(size[axis]) + 0.5) * (box[axis + 2] - box[axis]) / size[axis]
        )
        along = (centres - covered[axis]) / (covered[axis + 2] - covered[axis])
        places.append((along * n).astype(int).clip(0, n - 1))
    return values[places[1]][:, places[0]]


class Scenes(Sequence[Scene]):
    """The readable ones of a set of images. `images` are those, row for row."""

    def __init__(self, images: ImageSet, skip_unreadable: bool = False) -> None:
        reader, lock = (
            lru_cache(_MOST_OPEN)(lambda row: reader_of(images._to_decode(row))),
            threading.RLock(),
        )
        self._scenes, failures = [], dict[int, str]()
        with progress("Opening", len(images)) as report:
            for row, name in enumerate(images.ids):
                try:
                    with as_unreadable():
                        self._scenes.append(Scene(name, partial(reader, row), lock))
                except UnreadableImageError as error:
                    failures[row] = str(error)
                report(row + 1)
        self.images, self.name = without_unreadable(images, failures, skip_unreadable), images.name
        warn(*self.images.warnings)

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: Any) -> Any:
        return self._scenes[index]
