"""Turn any supported image into upright 8-bit RGB, or into several if it has more bands."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, cast

import numpy as np
from PIL import Image, UnidentifiedImageError

from ferryman.core.composite import Composite
from ferryman.core.errors import cause_of
from ferryman.data.rasters.composing import Omitted, composed, levels_of, on_background
from ferryman.data.rasters.from_array import BandFiles, FloatsTo255, array_raster, stacked_raster
from ferryman.data.rasters.from_dicom import dicom_raster, is_dicom
from ferryman.data.rasters.from_pillow import (
    PAGES,
    frames_of,
    is_deep,
    open_picture,
    pillow_raster,
    upright,
)
from ferryman.data.rasters.raster import Raster, UnreadableImageError

Stored = bytes | Path | np.ndarray | FloatsTo255 | Image.Image | BandFiles
_NO_IMAGE = "it is not an image in a supported format"


@dataclass(frozen=True)
class ToDecode:
    """An image with the way to read it. Decoding fills in `omitted`."""

    stored: Stored
    composite: Composite
    omitted: Omitted = field(default_factory=Omitted)


RawImage = Stored | ToDecode


@dataclass(frozen=True)
class Decoded:
    """`groups` hold the bands in threes. `size` is the upright width and height as stored."""

    groups: list[Image.Image]
    channels: int
    size: tuple[int, int]


def decode(raw: RawImage, at_least: int | None = None) -> Image.Image:
    """The image as RGB. Of more than three bands, it shows the first three."""
    return decode_bands(raw, at_least).groups[0]


def decode_bands(raw: RawImage, at_least: int | None = None, draft: bool = True) -> Decoded:
    """Decode every band.

    A huge TIFF, and with `draft` a JPEG, may be reduced, but keeps `at_least` pixels per side.
    """
    job = raw if isinstance(raw, ToDecode) else ToDecode(raw, Composite())
    with _opened(job, at_least, as_raster=bool(job.composite)) as image:
        if isinstance(image, Raster):
            groups, size = composed(image, job.composite, job.omitted), image.stored_size
        else:
            size = image.size
            if at_least and draft:
                image.draft(None, (at_least, at_least))
            groups = [_converted(image, job.omitted)]
    width, height = size or groups[0].size
    turned = (width - height) * (groups[0].width - groups[0].height) < 0
    return Decoded(groups, job.composite.channels, (height, width) if turned else (width, height))


@contextmanager
def raster_of(job: ToDecode, at_least: int | None = None) -> Iterator[Raster]:
    with _opened(job, at_least, as_raster=True) as raster:
        yield cast(Raster, raster)


def is_recognised(file: IO[bytes]) -> bool:
    """Whether a file has the header of an image."""
    try:
        return is_dicom(file) or bool(_identified(file, Composite(), 1))
    except Exception as error:
        return isinstance(error, UnreadableImageError) and str(error) != _NO_IMAGE


@contextmanager
def _opened(job: ToDecode, at_least: int | None, as_raster: bool) -> Iterator[Image.Image | Raster]:
    stored, composite = job.stored, job.composite

    def opened(stored: bytes | Path | Image.Image, as_raster: bool) -> Image.Image | Raster:
        file: IO[bytes] | None = None
        image: Image.Image | Raster
        if isinstance(stored, Image.Image):
            image = stored.copy()
        else:
            file = io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb")
            image = _identified(files.enter_context(file), composite, at_least)
        if isinstance(image, Image.Image) and (as_raster or _needs_composing(image, composite)):
            return pillow_raster(image, file)
        return image

    try:
        with ExitStack() as files:
            if isinstance(stored, BandFiles):
                yield stacked_raster([cast(Raster, opened(each, True)) for each in stored.files])
            elif isinstance(stored, np.ndarray | FloatsTo255):
                yield array_raster(stored)
            else:
                yield opened(stored, as_raster)
    except UnreadableImageError:
        raise
    except Exception as error:  # Decoders report damage through many types.
        raise UnreadableImageError(getattr(error, "strerror", None) or cause_of(error)) from error


def _identified(
    file: IO[bytes], composite: Composite, at_least: int | None
) -> Image.Image | Raster:
    if is_dicom(file):  # First, since its preamble may hold the header of another format.
        return dicom_raster(file)
    with suppress(UnidentifiedImageError):
        return open_picture(file)
    file.seek(0)
    if file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX:
        file.seek(0)
        return array_raster(np.lib.format.read_array(file))
    from ferryman.data.rasters.from_tiff import (
        is_picture,
        is_printable,
        main_pages,
        open_tiff,
        tiff_raster,
    )

    if (tiff := open_tiff(file)) is None:
        file.seek(0)
        plug_in = "HEIC needs a plug-in: pip install pillow-heif"
        raise UnreadableImageError(plug_in if b"ftyphei" in file.read(12) else _NO_IMAGE)
    as_bands = bool(composite)
    if not composite.first_bands:
        as_bands = bool(composite.bands) or composite.n_bands == 4 or not is_printable(tiff)
    if not is_picture(tiff, as_bands):
        return tiff_raster(tiff, at_least)
    pages = len(main_pages(tiff)[0])
    image = open_picture(file, ("TIFF",))
    image.info[PAGES] = pages
    return image


def _needs_composing(image: Image.Image, composite: Composite) -> bool:
    if composite.first_bands:
        return image.mode[0] in "IF"
    return is_deep(image) or frames_of(image) > 1


def _converted(image: Image.Image, omitted: Omitted) -> Image.Image:
    deep, omitted.bands = is_deep(image), frames_of(image) > 1
    if upright(image).has_transparency_data:
        image = on_background(image)
    if deep:
        omitted.levels = levels_of(np.asarray(image))
    return image if image.mode == "RGB" else image.convert("RGB")


def content_digest(raw: ToDecode) -> bytes:
    """A digest of an image's content. Images with equal digests decode to equal pixels."""
    stored = raw.stored
    if isinstance(stored, Path):
        try:
            with stored.open("rb") as file:
                kind, content = "file", hashlib.file_digest(file, "sha256")
        except OSError as error:
            raise UnreadableImageError(error.strerror) from error
    elif isinstance(stored, BandFiles):
        parts = (content_digest(ToDecode(file, raw.composite)) for file in stored.files)
        kind, content = "bands", hashlib.sha256(b"".join(parts))
    elif isinstance(stored, bytes):
        kind, content = "file", hashlib.sha256(stored)
    elif isinstance(stored, Image.Image):  # Its palette, turn and transparency matter too.
        groups = decode_bands(raw).groups
        kind = f"{groups[0].size} {raw.omitted}"
        content = hashlib.sha256(b"".join(image.tobytes() for image in groups))
    else:
        values = np.asarray(stored.values if isinstance(stored, FloatsTo255) else stored)
        kind = f"{type(stored).__name__} {values.dtype.str} {values.shape}"
        content = hashlib.sha256(values.tobytes())
    return hashlib.sha256(content.digest() + f"{kind} {raw.composite!r}".encode()).digest()
