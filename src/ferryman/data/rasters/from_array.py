"""Rasters that are not one image file: an array, or one file per band."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferryman.data.rasters.raster import Raster, UnreadableImageError, gaps_in

_USUAL_BANDS, _MOST_BANDS = (1, 3, 4), 15
_SAME_PROPORTIONS = 0.05


@dataclass(frozen=True)
class FloatsTo255:
    """One image of an array whose floats run to 255, which the image alone might not show."""

    values: np.ndarray

    def tobytes(self) -> bytes:
        """The bytes that stored embeddings have a digest of."""
        return (self.values / 255).tobytes()


@dataclass(frozen=True)
class BandFiles:
    """An image that is stored as one file per band."""

    files: tuple[bytes | Path, ...]


def array_raster(given: np.ndarray | FloatsTo255) -> Raster:
    """The raster of an array of shape (H, W), (H, W, bands) or (bands, H, W)."""
    values = given.values if isinstance(given, FloatsTo255) else given
    if not values.size or values.ndim not in (2, 3) or values.dtype.kind not in "fiub":
        raise UnreadableImageError(
            f"an array of {values.dtype.name} of shape {values.shape} is not an image"
        )
    kind = values.dtype.kind
    white = 65535 if (kind, values.itemsize) == ("u", 2) else 1 if kind in "fb" else 255
    page = np.moveaxis(values, 0, 2) if _bands_come_first(values.shape) else np.atleast_3d(values)
    bands = page.shape[2]
    return Raster(
        lambda _: page,
        bands,
        (0, 255 if isinstance(given, FloatsTo255) else white),
        colours=min(bands, 3),
        alpha=bands == 4,
    )


def stacked_raster(parts: Sequence[Raster]) -> Raster:
    """The bands as one raster. Coarser ones, as in Sentinel-2, are enlarged to the finest."""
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


def is_one_frame(shape: tuple[int, ...]) -> bool:
    """Whether three axes are height, width and bands, and not a stack of narrow grey images."""
    if len(shape) != 3:
        return False
    height, width, bands = shape
    return bands <= 4 < width or (bands <= _MOST_BANDS and 3 * bands <= min(height, width))


def _bands_come_first(shape: tuple[int, ...]) -> bool:
    """Whether the first axis holds the bands: it has a usual length, or is the odd one out."""
    if len(shape) == 2 or shape[2] in _USUAL_BANDS:
        return False
    first, middle, last = shape
    return first in _USUAL_BANDS or (first != middle and (middle == last or first < last))
