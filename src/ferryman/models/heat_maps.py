"""Scores on a grid of patches, as a map of the image and as boxes around its worst regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from PIL import Image

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class CoarseMap:
    """The `grid` divides an image of this width and height evenly."""

    grid: np.ndarray
    size: tuple[int, int]

    def enlarged(self, size: tuple[int, int] | None = None) -> np.ndarray:
        image = Image.fromarray(self.grid.astype(np.float32))
        return np.array(image.resize(size or self.size, Image.Resampling.BILINEAR))

    def boxes(self, threshold: float) -> list[Box]:
        """A large defect raises the scores all around it, so the level rises with the peak."""
        level = max(threshold, (1 + float(self.grid.max())) / 2)
        regions = scipy.ndimage.label(self.grid > level, np.ones((3, 3)))[0]
        spans = sorted(scipy.ndimage.find_objects(regions), key=lambda each: -self.grid[each].max())
        x, y = np.divide(self.size, self.grid.shape[::-1]).tolist()
        return [
            (round(c.start * x), round(r.start * y), round(c.stop * x), round(r.stop * y))
            for r, c in spans
        ]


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
