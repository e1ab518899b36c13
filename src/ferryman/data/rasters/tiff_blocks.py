"""Read a large TIFF page a tile or a few rows at a time, and shrink it on the way."""

from collections.abc import Iterator

import numpy as np
import tifffile

from ferryman.data.rasters.no_data import gaps_in
from ferryman.data.rasters.raster import check_size

_BLOCK_BYTES = 2**23


def shrunk(page: tifffile.TiffPage, factor: int, no_data: tuple[float, float] | None) -> np.ndarray:
    """The mean of each square of `factor` pixels per side, or NaN where it holds no data."""
    planes, depth, height, width, samples = page.shaped
    shape = (planes, depth, -(-height // factor), -(-width // factor), samples)
    check_size(shape[2], shape[3], planes * depth * samples)
    sums, counts = np.zeros(shape), np.zeros(shape, np.float32)
    for plane, layer, top, left, values in _blocks(page):
        values = values[: height - top, : width - left]
        known = ~gaps_in(values, no_data)
        # Blocks need not begin where the squares do.
        rows, columns = (
            np.flatnonzero(np.diff((start + np.arange(length)) // factor, prepend=-1))
            for start, length in zip((top, left), values.shape, strict=False)
        )
        y, x = top // factor, left // factor
        for total, part in ((sums, np.where(known, values, 0)), (counts, known)):
            down = np.add.reduceat(part, rows, axis=0, dtype=total.dtype)
            across = np.add.reduceat(down, columns, axis=1)
            total[plane, layer, y : y + len(rows), x : x + len(columns)] += across
    with np.errstate(invalid="ignore"):
        sums /= counts
    return sums.astype(np.float32)


def _blocks(page: tifffile.TiffPage) -> Iterator[tuple[int, int, int, int, np.ndarray]]:
    """The plane, depth, top and left of each, and its values as (H, W, samples)."""
    planes, depth, height, width, samples = page.shaped
    step = max(1, _BLOCK_BYTES // (width * samples * page.dtype.itemsize))
    if page.is_final:  # Uncompressed, and often one strip, which would be read whole.
        file, kind = page.parent.filehandle, page.parent.byteorder + page.dtype.char
        file.seek(page.dataoffsets[0])
        for plane, layer in np.ndindex(planes, depth):
            for top in range(0, height, step):
                values = file.read_array(kind, min(step, height - top) * width * samples)
                yield plane, layer, top, 0, values.reshape(-1, width, samples)
        return
    check_size(
        *((page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width))
    )
    for segment, (plane, layer, top, left, _), _ in page.segments(
        maxworkers=1, buffersize=_BLOCK_BYTES
    ):
        for deeper, values in enumerate(() if segment is None else segment[: depth - layer]):
            for start in range(0, min(len(values), height - top), step):
                yield plane, layer + deeper, top + start, left, values[start : start + step]
