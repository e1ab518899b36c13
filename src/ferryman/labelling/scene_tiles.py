"""The square pictures from which the page's viewer assembles a scene, and the map over it."""

import io
import threading
from functools import lru_cache

import numpy as np
from PIL import Image

from ferryman.data.scenes.scene import Box
from ferryman.labelling.pictures import as_jpeg
from ferryman.models.maps.features import Region
from ferryman.models.maps.fitting import MapFitter
from ferryman.report.colours import display_range, shown
from ferryman.stats.vectors import Affine

TILE = 256
_MAPPED = 512  # The side of a map's tile, in the network's pixels.
_KEPT = 36  # Regions, of about 15 MB each. The page shows fewer at once.
_OVERVIEW = 1_024


class SceneTiles:
    """What a map's tile needs apart from the classifier is kept, so a click changes it quickly."""

    def __init__(self, fitter: MapFitter) -> None:
        self._fitter, self._computing = fitter, threading.Lock()
        self._region, self._limits = lru_cache(_KEPT)(self._computed), lru_cache(None)(self._range)

    def map_side(self, number: int) -> int:
        """In the scene's pixels."""
        return max(1, round(_MAPPED / self._fitter.features[number].zoom))

    def of_scene(self, number: int, level: int, column: int, row: int) -> bytes:
        """At `level` 0 it has the scene's own pixels, and each further level halves them."""
        box, size = self._placed(number, TILE << level, column, row)
        window = self._fitter.scenes[number].read(box, size)
        return as_jpeg(Image.fromarray(shown(window, self._limits(number))))

    def of_map(
        self, number: int, column: int, row: int, classifier: Affine | None, colours: np.ndarray
    ) -> bytes:
        """Without a classifier it is clear, but the wait for the network is then already over."""
        box, size = self._placed(number, self.map_side(number), column, row)
        region, known = self._region(number, box, size)
        pixels = np.zeros((*known.shape, 4), np.uint8)
        if region and classifier:
            pixels[..., :3] = colours[region.probabilities(classifier, size).argmax(axis=0)]
            pixels[..., 3] = 255 * known
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
        return file.getvalue()

    def _placed(self, number: int, side: int, column: int, row: int) -> tuple[Box, tuple[int, int]]:
        (width, height), left, top = self._fitter.scenes[number].size, column * side, row * side
        if not (0 <= left < width and 0 <= top < height):
            raise LookupError("no such tile")
        right, bottom = min(width, left + side), min(height, top + side)
        across, down = (max(1, round(TILE * each / side)) for each in (right - left, bottom - top))
        return (left, top, right, bottom), (across, down)

    def _computed(
        self, number: int, box: Box, size: tuple[int, int]
    ) -> tuple[Region | None, np.ndarray]:
        fitter = self._fitter
        with self._computing:
            known = fitter.scenes[number].known(box, size)
            return fitter.features[number].region(box, fitter.space) if known.any() else None, known

    def _range(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        return display_range(self._fitter.scenes[number].overview(_OVERVIEW))
