"""A network's patches for a whole scene, from overlapping windows that are computed on demand."""

import hashlib
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ferryman.core.errors import FerrymanError
from ferryman.data.scenes.scene import Box, Scene
from ferryman.embedding.cache_file import Batch, CacheFile, cache_limit
from ferryman.embedding.caching import network_key
from ferryman.embedding.features import FeatureExtractor
from ferryman.encoders.patches import finest, side_by_side

_SIDE, _OVERLAP = 448, 56  # In the network's pixels.
_KEPT_BYTES = 2**27


@dataclass(frozen=True)
class Axis:
    """A scene's `length` in pixels has so many `cells`. A window spans `window` from each start."""

    length: int
    cells: int
    window: int
    starts: np.ndarray
    overlap: int

    @classmethod
    def of(cls, length: int, zoom: float, unit: int, per_unit: int, least: int) -> "Axis":
        """Windows start and end on multiples of `unit` pixels, which have `per_unit` cells."""
        units, overlap = max(least, round(length * zoom / unit)), max(1, round(_OVERLAP / unit))
        count = max(1, math.ceil((units - overlap) / (round(_SIDE / unit) - overlap)))
        window = min(units, math.ceil((units - overlap) / count) + overlap)
        starts = np.linspace(0, units - window, count).round().astype(int)
        return cls(length, *(per_unit * each for each in (units, window, starts, overlap)))  # type: ignore[arg-type]

    def span(self, number: int) -> tuple[float, float]:
        """A window's ends, in the scene's pixels."""
        start, scale = self.starts[number], self.length / self.cells
        return start * scale, min(self.length, (start + self.window) * scale)

    def nearest(self, places: np.ndarray) -> np.ndarray:
        """The window whose centre is nearest to each place."""
        return np.searchsorted(self.borders[1:-1], places)

    @cached_property
    def borders(self) -> np.ndarray:
        centres = (self.starts + self.window / 2) * self.length / self.cells
        return np.array([0, *(centres[1:] + centres[:-1]) / 2, self.length])

    def touching(self, cells: slice) -> list[int]:
        return np.flatnonzero(
            (self.starts < cells.stop) & (self.starts + self.window > cells.start)
        ).tolist()

    @cached_property
    def taper(self) -> Tensor:
        """Windows fade into each other, since their outer patches lack half of their context."""
        inward = torch.arange(self.window) + 0.5
        return torch.minimum(inward, inward.flip(0)).clamp(max=self.overlap)


class WindowNetwork:
    """Runs an encoder on windows. With the `cache`, it never sees the same pixels twice."""

    def __init__(self, extractor: FeatureExtractor, cache: bool = False) -> None:
        self.extractor, self._levels = extractor, extractor.levels
        self._cache = CacheFile() if cache and cache_limit() else None
        self._chosen = self._levels.for_maps()
        self.stride = finest(self._chosen).stride
        self.widths: list[int] = []
        least = self._levels.fitting_side(1)
        self._computed(np.zeros((least, least, extractor.composite.channels), np.uint8))

    def axes(self, scene: Scene, zoom: float) -> tuple[Axis, Axis]:
        """Across and down."""
        unit, least = self._levels.last.stride, self._levels.fitting_side(1)
        sizes = unit, unit // self.stride, least // unit
        return Axis.of(scene.size[0], zoom, *sizes), Axis.of(scene.size[1], zoom, *sizes)

    def patches(self, pixels: np.ndarray) -> Tensor:
        """(rows, columns, width), in half precision. `widths` are those of its levels."""
        if self._cache is None:
            return self._computed(pixels)
        key = hashlib.sha256(self._key + str(pixels.shape).encode() + pixels.tobytes()).digest()[
            :16
        ]
        if self._cache.touch([key]) and (kept := self._cache.get([key])):
            values = torch.frombuffer(bytearray(kept[key].content), dtype=torch.float16)
            return values.view(*(side // self.stride for side in pixels.shape[:2]), -1)
        found, batch = self._computed(pixels), Batch("patches", self.extractor.network.name, None)
        self._cache.put(batch, [(key, "", found.numpy().tobytes())])
        return found

    @cached_property
    def _key(self) -> bytes:
        return network_key(self.extractor._inference)

    @torch.inference_mode()
    def _computed(self, pixels: np.ndarray) -> Tensor:
        maps = self.extractor._maps(pixels[None].copy(), self._chosen)[1]
        self.widths = [maps[level.layer].shape[1] for level in self._chosen]
        grid = side_by_side(self._chosen, maps, pixels.shape[:2])[0].permute(1, 2, 0)
        if not grid.isfinite().all():
            raise FerrymanError(f"{self.extractor.network.name} gives NaN. Check its weights.")
        return grid.half().cpu().contiguous()


class PatchGrids:
    """The patches of scenes after `project`. Recent windows are kept, and threads share them."""

    def __init__(self, network: WindowNetwork, project: Callable[[Tensor], Tensor]) -> None:
        self.network, self._project = network, project
        self._kept, self._bytes = OrderedDict[tuple[Scene, Box], Tensor](), 0
        self._keeping, self._computing = threading.Lock(), threading.Lock()

    def window(self, scene: Scene, axes: tuple[Axis, Axis], column: int, row: int) -> Tensor:
        (left, right), (top, bottom) = axes[0].span(column), axes[1].span(row)
        if (kept := self._recalled(key := (scene, (left, top, right, bottom)))) is not None:
            return kept
        with self._computing:
            if (kept := self._recalled(key)) is not None:
                return kept
            across, down = (axis.window * self.network.stride for axis in axes)
            found = self._project(self.network.patches(scene.read(key[1], (across, down)).pixels))
            with self._keeping:
                self._kept[key], self._bytes = found, self._bytes + found.nbytes
                while self._bytes > _KEPT_BYTES:
                    self._bytes -= self._kept.popitem(last=False)[1].nbytes
            return found

    def _recalled(self, key: tuple[Scene, Box]) -> Tensor | None:
        with self._keeping:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def blended(self, scene: Scene, axes: tuple[Axis, Axis], columns: slice, rows: slice) -> Tensor:
        """These cells (rows, columns, width). They are the same in whichever call they are made."""
        shape = rows.stop - rows.start, columns.stop - columns.start
        total, weights = None, torch.zeros(*shape, 1)
        for row in axes[1].touching(rows):
            for column in axes[0].touching(columns):
                (y, own_y), (x, own_x) = (
                    _shared(axes[1], row, rows),
                    _shared(axes[0], column, columns),
                )
                found = self.window(scene, axes, column, row)[own_y, own_x]
                taper = (axes[1].taper[own_y, None] * axes[0].taper[own_x])[..., None]
                total = torch.zeros(*shape, found.shape[2]) if total is None else total
                total[y, x] += taper * found
                weights[y, x] += taper
        assert total is not None
        return total / weights


def _shared(axis: Axis, number: int, cells: slice) -> tuple[slice, slice]:
    """Where a window and some cells overlap, counted from those cells and from the window."""
    start = int(axis.starts[number])
    first, last = max(start, cells.start), min(start + axis.window, cells.stop)
    return slice(first - cells.start, last - cells.start), slice(first - start, last - start)
