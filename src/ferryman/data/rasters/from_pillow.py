"""Ordinary pictures, which Pillow opens and converts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from ferryman.data.rasters.raster import Raster, check_size

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
PAGES = "ferryman pages"  # In `info`, where Pillow would count masks and previews too.
_opening = threading.Lock()


@contextmanager
def unlimited() -> Iterator[None]:
    """Lift Pillow's process-wide limit, which is below what phone cameras produce."""
    with _opening:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def open_picture(file: IO[bytes], formats: tuple[str, ...] | None = None) -> Image.Image:
    formats = formats or _installed_formats()
    with unlimited():
        image = Image.open(file, formats=formats)
    check_size(image.height, image.width)
    if image.format == "TIFF":  # It would apply that limit again when it allocates.
        image.im = Image.new(image.mode, getattr(image, "_tile_size", image.size), None).im
    return image


@cache
def _installed_formats() -> tuple[str, ...]:
    with suppress(ImportError):
        import pillow_heif  # type: ignore[import-not-found, unused-ignore]

        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def frames_of(image: Image.Image) -> int:
    """The number of frames, not counting the previews and depth maps that cameras add."""
    if image.format in ("MPO", "HEIF"):
        return 1
    return image.info.get(PAGES) or getattr(image, "n_frames", 1)


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits. Ask before loading, which drops a PNG's low byte."""
    return image.mode[0] in "IF" or ";16B" in _stored_mode(image)


def upright(image: Image.Image) -> Image.Image:
    """Load the image, and rotate it in place as its metadata says."""
    # Pillow scales 2- and 4-bit grey pixels to 8 bits, but not their transparent value.
    factor = {"L;2": 85, "L;4": 17}.get(_stored_mode(image))
    if factor and image.info.get("transparency", 256) * factor <= 255:
        image.info["transparency"] *= factor
    image.load()
    with suppress(Exception):  # Broken metadata is no reason to lose good pixels.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def pillow_raster(image: Image.Image, file: IO[bytes] | None) -> Raster:
    """The raster of a Pillow image, with its frames as pages."""
    deep, pages = is_deep(image), frames_of(image)
    grey = Image.getmodebase(image.mode) == "L" and image.mode != "P"
    if file and not grey and (deep or image.format == "JPEG2000") and image.format != "TIFF":
        return _at_full_depth(file, str(image.format))
    alpha = image.has_transparency_data
    mode = image.mode if grey and deep else ("L" if grey else "RGB") + "A" * alpha
    white = {"I": 65535, "F": 1}.get(mode[0], 255)

    def read(page: int) -> np.ndarray:
        if pages > 1:
            image.seek(page)
        values = np.atleast_3d(np.asarray(upright(image).convert(mode)))
        if not (alpha and grey and deep):
            return values
        opacity = white * (values != image.info["transparency"])
        return np.dstack([values, opacity.astype(values.dtype)])

    colours = 1 if grey else 3
    return Raster(read, colours + alpha, (0, white), pages, colours, alpha, for_display=True)


def _at_full_depth(file: IO[bytes], format: str) -> Raster:
    import imagecodecs

    file.seek(0)
    values = (imagecodecs.png_decode if format == "PNG" else imagecodecs.jpeg2k_decode)(file.read())
    bands = values.shape[2]
    alpha = bands in (2, 4)
    full_range = 0, np.iinfo(values.dtype).max
    return Raster(
        lambda _: values,
        bands,
        full_range,
        colours=min(bands - alpha, 3),
        alpha=alpha,
        truncated=format == "PNG",
        for_display=format == "PNG",
    )


def _stored_mode(image: Image.Image) -> str:
    tiles = getattr(image, "tile", None)
    return str(tiles[0].args) if tiles and image.format == "PNG" else ""
