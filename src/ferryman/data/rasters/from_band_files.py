"""An image that is stored as one file per band."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferryman.data.rasters.no_data import gaps_in
from ferryman.data.rasters.raster import Raster, UnreadableImageError

_SAME_PROPORTIONS = 0.05


@dataclass(frozen=True)
class BandFiles:
    files: tuple[bytes | Path, ...]


def stacked_raster(parts: Sequence[Raster]) -> Raster:
    """Coarser bands, such as Sentinel-2's at 20 and 60 m, are enlarged to the finest."""
    if any(part.bands != 1 for part in parts):
        raise UnreadableImageError("one of its files has several bands, unlike the others")
    planes = [part.read([0]) for part in parts]
    finest = max(range(len(planes)), key=lambda band: planes[band].size)
    height, width, _ = planes[finest].shape
    if any(
        abs(np.log(p.shape[0] * width / p.shape[1] / height)) > _SAME_PROPORTIONS for p in planes
    ):
        raise UnreadableImageError("its files differ in their proportions, so they cannot be bands")

    def read(band: int) -> np.ndarray:
        values = planes[band]
        if (gaps := gaps_in(values, parts[band].no_data)).any():  # Each file has its own value.
            plain = all(plane.dtype == np.uint8 for plane in planes)
            values = np.where(gaps, np.uint8(0) if plain else np.float32("nan"), values)
        rows, columns = (
            np.arange(side) * own // side
            for side, own in zip((height, width), values.shape, strict=False)
        )
        return values if values.shape[:2] == (height, width) else values[rows][:, columns]

    widest = max((part.full_range for part in parts), key=lambda limits: limits[1])
    return Raster(read, 1, widest, len(parts), stored_size=parts[finest].stored_size)
