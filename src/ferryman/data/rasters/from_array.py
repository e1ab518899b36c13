"""An array of shape (H, W), (H, W, bands) or (bands, H, W)."""

from dataclasses import dataclass

import numpy as np

from ferryman.data.rasters.raster import Raster, UnreadableImageError

_USUAL_BANDS, _MOST_BANDS = (1, 3, 4), 15


@dataclass(frozen=True)
class FloatsTo255:
    """One image of an array whose floats run to 255, which the image alone might not show."""

    values: np.ndarray

    def tobytes(self) -> bytes:
        """As embedding files have digested them."""
        return (self.values / 255).tobytes()


def is_one_frame(shape: tuple[int, ...]) -> bool:
    """Whether three axes are height, width and bands, and not a stack of narrow grey images."""
    if len(shape) != 3:
        return False
    height, width, bands = shape
    return bands <= 4 < width or (bands <= _MOST_BANDS and 3 * bands <= min(height, width))


def array_raster(given: np.ndarray | FloatsTo255) -> Raster:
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


def _bands_come_first(shape: tuple[int, ...]) -> bool:
    """The axis of bands has a usual length, or is the odd one out, or is the shorter."""
    if len(shape) == 2 or shape[2] in _USUAL_BANDS:
        return False
    first, middle, last = shape
    return first in _USUAL_BANDS or (first != middle and (middle == last or first < last))
