"""Scores on a grid of patches, as a map of the image and as boxes around its worst regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from PIL import Image

from ferryman.core.tiling import Tiling

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class CoarseMap:
    """The `grid` divides an image of this width and height evenly, but starts `shift` cells in."""

    grid: np.ndarray
    size: tuple[int, int]
    shift: float = 0.0

    @classmethod
    def of(cls, scores: np.ndarray, size: tuple[int, int], tiling: Tiling) -> "CoarseMap":
        return cls(scores.reshape(tiling.shape), size, tiling.offset / tiling.stride)

    def enlarged(self, size: tuple[int, int] | None = None) -> np.ndarray:
        (rows, columns), border = self.grid.shape, 1 + int(abs(self.shift))
        image = Image.fromarray(np.pad(self.grid.astype(np.float32), border, "edge"))
        at = border - self.shift
        box = at, at, at + columns, at + rows
        return np.array(image.resize(size or self.size, Image.Resampling.BILINEAR, box))

    def boxes(self, threshold: float) -> list[Box]:
        """A large defect raises the scores all around it, so the level rises with the peak."""
        level = max(threshold, (1 + float(self.grid.max())) / 2)
        regions = scipy.ndimage.label(self.grid > level, np.ones((3, 3)))[0]
        spans = sorted(scipy.ndimage.find_objects(regions), key=lambda each: -self.grid[each].max())
        cells = np.reshape([(c.start, r.start, c.stop, r.stop) for r, c in spans], (-1, 4))
        counts, sides = np.tile(self.grid.shape[::-1], 2), np.tile(self.size, 2)
        corners = np.where(cells == counts, 1, (cells + self.shift) / counts).clip(0, 1) * sides
        return [*map(tuple, corners.round().astype(int).tolist())]


class HeatMaps(Sequence[np.ndarray]):
    """Each map is enlarged when it is asked for, so that many take little memory."""

    def __init__(self, coarse: list[CoarseMap]) -> None:
        self.coarse = coarse

    def __len__(self) -> int:
        return len(self.coarse)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.coarse[index]
        return HeatMaps(chosen) if isinstance(chosen, list) else chosen.enlarged()

    def __repr__(self) -> str:
        return f"HeatMaps({len(self):,} images)"
