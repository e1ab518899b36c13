"""TIFF with any number of bands and pages, of any depth and sign."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import IO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from ferryman.data import limits
from ferryman.data.rasters.raster import HUGE, Raster, UnreadableImageError, check_size, gaps_in

_MEASURED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MOST_BANDS_AS_COLUMNS = 32
_MOST_VALUES_AT_ONCE = 2**23
_SHORTEST_REDUCED_SIDE = 512
_GEOREFERENCE = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag")
_BLOCK_BYTES = 2**23
# Otherwise its remarks on metadata are printed for every file, without the file's name.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(file: IO[bytes]) -> tifffile.TiffFile | None:
    file.seek(0)
    try:
        return tifffile.TiffFile(file, name="image.tif")
    except tifffile.TiffFileError as error:
        if "not a TIFF file" in str(error):
            return None
        raise


def is_picture(file: tifffile.TiffFile, as_bands: bool) -> bool:
    """Whether its values are colour codes, as in a palette or a fax, and not measurements."""
    page = file.pages.first
    if page.photometric == PHOTOMETRIC.SEPARATED:  # Some writers call any four bands CMYK.
        inks = {"uint8": (4, 5, 6), "uint16": (4,)}.get(str(page.dtype), ())
        return page.samplesperpixel in inks and not as_bands
    if page.compression == COMPRESSION.OJPEG or page.bitspersample == 1:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return page.planarconfig != PLANARCONFIG.CONTIG  # tifffile makes RGB of the others.
    return page.bitspersample <= 8 and page.photometric not in _MEASURED


def is_printable(file: tifffile.TiffFile) -> bool:
    """False for a file that claims to be CMYK without having four inks of 8 bits each."""
    page = file.pages.first
    inks = page.samplesperpixel, page.bitspersample
    return page.photometric != PHOTOMETRIC.SEPARATED or inks == (4, 8)


def footprint(file: IO[bytes]) -> str | None:
    """A text that is equal for GeoTIFFs which cover the same place with the same pixels."""
    if (tiff := open_tiff(file)) is None:
        return None
    page = tiff.pages.first
    place = [page.tags.valueof(name) for name in _GEOREFERENCE]
    return repr((page.shape, place)) if any(each is not None for each in place) else None


def tiff_raster(file: tifffile.TiffFile, at_least: int | None = None) -> Raster:
    """The raster of a TIFF. A large one may be reduced, but keeps `at_least` pixels per side."""
    pages, other_pages = main_pages(file)
    first = pages[0]
    if first.dtype is None or first.dtype.kind not in "fiu":
        raise UnreadableImageError("its samples are not real numbers")
    no_data = _no_data(first)
    read_page, n_pages, bands, reduced = _pages(file, pages, at_least, no_data)
    if _has_colour_table(first):
        table = first.colormap.T
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)

        def coloured(page: int) -> np.ndarray:
            return table[pages[page].asarray()]

        check_size(*first.shaped[2:4])
        return Raster(coloured, 3, (0, 255), n_pages, colours=3, other_pages=other_pages)
    rgb = first.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    colours = min(bands, 3 if rgb else 1)
    unstated = EXTRASAMPLE.UNASSALPHA if rgb and bands == 4 else EXTRASAMPLE.UNSPECIFIED
    extra = (*first.extrasamples, unstated)[0]
    return Raster(
        read_page,
        bands,
        (0, _white(first)),
        n_pages,
        colours,
        alpha=bands > colours and extra != EXTRASAMPLE.UNSPECIFIED,
        premultiplied=extra == EXTRASAMPLE.ASSOCALPHA,
        inverted=first.photometric == PHOTOMETRIC.MINISWHITE,
        truncated=rgb and first.dtype == np.uint16 and first.bitspersample == 16,
        no_data=no_data,
        orientation=int(first.tags.valueof("Orientation", 1)),
        other_pages=other_pages,
        stored_size=(first.imagewidth, first.imagelength) if reduced else None,
    )


def main_pages(file: tifffile.TiffFile) -> tuple[list[tifffile.TiffPage], int]:
    """The largest pages, and how many others are more than previews, masks or a slide's label."""
    pages = [page.aspage() for page in file.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    largest = max(pages, key=lambda page: page.imagelength * page.imagewidth)
    main = [page for page in pages if page.shaped == largest.shaped]
    others = [
        page
        for page in pages
        if page.shaped != largest.shaped and not _is_preview(page, largest)
        if 4 * page.imagelength * page.imagewidth > largest.imagelength * largest.imagewidth
    ]
    return main, len(others)


def _is_preview(page: tifffile.TiffPage, of: tifffile.TiffPage) -> bool:
    scale = page.imagewidth / of.imagewidth
    return scale < 0.9 and abs(page.imagelength - scale * of.imagelength) <= 2


def _no_data(page: tifffile.TiffPage) -> tuple[float, float] | None:
    """The interval for no data, from the tag's text. tifffile gives 0 if it cannot cast it."""
    with suppress(ValueError):
        stated = float(str(page.tags.valueof("GDAL_NODATA", "")).replace(",", "."))
        slack = 1e-5 * abs(stated) * (page.dtype.kind == "f")  # The text may be rounded.
        if abs(stated) < HUGE:  # Larger ones, and NaN, never count as data.
            return stated - slack, stated + slack
    return None


def _pages(
    file: tifffile.TiffFile,
    pages: list[tifffile.TiffPage],
    at_least: int | None,
    no_data: tuple[float, float] | None,
) -> tuple[Callable[[int], np.ndarray], int, int, bool]:
    """How to read a page, how many there are, the bands of each, and whether they are reduced."""
    planes, depth, height, width, samples = pages[0].shaped
    bands = planes * depth * samples
    if file.is_shaped and bands == 1 and width <= _MOST_BANDS_AS_COLUMNS:
        shape = file.series[0].shape
        # Unless it is told otherwise, tifffile writes each row of (H, W, bands) as a page.
        if len(shape) == 3 and shape[2] == width < min(shape[:2]):
            check_size(*shape)
            return lambda _: file.series[0].asarray(), 1, width, False
    if len(pages) == 1 and (file.is_imagej or file.is_stk or file.is_shaped):
        n = file.series[0].size // pages[0].size  # These can list only the first of many pages.
        if n > 1 and bands == samples:
            check_size(height, width, bands)
            stack = cache(lambda: file.series[0].asarray(out="memmap"))
            return lambda i: stack().reshape(n, height, width, -1)[i], n, bands, False
    factor = 1
    huge = pages[0].size * len(pages) > _MOST_VALUES_AT_ONCE and not _has_colour_table(pages[0])
    if at_least and huge:
        side = max(at_least, _SHORTEST_REDUCED_SIDE)
        pages = [_level(file, page, side, only=len(pages) == 1) for page in pages]
        factor = max(1, min(pages[0].shaped[2:4]) // side)
    level = pages[0]
    if factor == 1:
        check_size(level.imagelength, level.imagewidth, bands)
    elif level.size > limits.VALUES_READ_BY_TILES:
        raise UnreadableImageError(
            f"it is over the limit of {limits.VALUES_READ_BY_TILES:,} values for a TIFF without "
            "a pyramid"
        )

    masks = (page.aspage() for page in file.pages) if len(file.pages) > len(pages) else ()
    mask = next((m for m in masks if m.is_mask and m.shaped[2:4] == level.shaped[2:4]), None)

    def read(number: int) -> np.ndarray:
        values = _values(pages[number], factor, no_data)
        if mask is not None:
            nothing = np.uint8(0) if values.dtype == np.uint8 else np.float32("nan")
            values = np.where(_values(mask, factor, None) > 0.5, values, nothing)
        return values.transpose(2, 3, 1, 0, 4).reshape(*values.shape[2:4], bands)

    return read, len(pages), bands, factor > 1 or level.imagewidth < width


def _values(
    page: tifffile.TiffPage, factor: int, no_data: tuple[float, float] | None
) -> np.ndarray:
    if factor == 1:
        return page.asarray(squeeze=False, maxworkers=1)
    means = _shrunk(page, factor, no_data)
    return np.nan_to_num(means).round().astype(np.uint8) if page.dtype == np.uint8 else means


def _level(
    file: tifffile.TiffFile, page: tifffile.TiffPage, side: int, only: bool
) -> tifffile.TiffPage:
    """The smallest level of its pyramid that has `side` pixels on each side."""
    levels = [each.aspage() for each in (*(page.pages or ()), *(file.pages if only else ()))]
    fitting = (
        level
        for level in levels
        if _is_preview(level, page) and not level.is_mask and min(level.shaped[2:4]) >= side
        if (level.samplesperpixel, level.dtype) == (page.samplesperpixel, page.dtype)
    )
    return min(fitting, key=lambda level: level.imagewidth, default=page)


def _has_colour_table(page: tifffile.TiffPage) -> bool:
    return page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None


def _white(page: tifffile.TiffPage) -> int:
    """The value for white. Grey of over 8 bits uses 65535, as stored work expects."""
    if page.sampleformat == tifffile.SAMPLEFORMAT.IEEEFP:
        return 1
    bits = int(np.max(page.bitspersample))
    return 65535 if bits > 16 or (bits > 8 and page.samplesperpixel == 1) else 2**bits - 1


def _shrunk(
    page: tifffile.TiffPage, factor: int, no_data: tuple[float, float] | None
) -> np.ndarray:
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
    """Each tile or group of rows: its plane, depth, top, left and (H, W, samples) values."""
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
