"""Turn any supported image into upright 8-bit RGB."""

import io
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ferryman.data.limits import PIXELS_PER_IMAGE

RawImage = bytes | Path | np.ndarray | Image.Image

BACKGROUND = (255, 255, 255)
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class UnreadableImageError(Exception):
    """Carries the cause. The caller knows the name."""


def decode(raw: RawImage, at_least: int | None = None) -> Image.Image:
    """Decode fully. A JPEG may come out smaller, with both sides still `at_least` long."""
    return decode_reduced(raw, at_least)[0]


def decode_reduced(raw: RawImage, at_least: int | None) -> tuple[Image.Image, float]:
    """As `decode`, and how many times longer the stored image's sides are."""
    try:
        if isinstance(raw, np.ndarray):
            return _to_rgb(_from_array(raw)), 1.0
        if isinstance(raw, Image.Image):
            return _upright_rgb(raw), 1.0
        with io.BytesIO(raw) if isinstance(raw, bytes) else raw.open("rb") as file:
            image = _open(file)
            width = image.width
            if at_least:
                image.draft(None, (at_least, at_least))
            reduction = width / image.width
            return _upright_rgb(image), reduction
    except UnreadableImageError:
        raise
    except Exception as error:  # Pillow's decoders report damage through many types.
        raise UnreadableImageError(getattr(error, "strerror", None) or str(error)) from error


def _open(file: io.BufferedIOBase) -> Image.Image:
    image = _identified(file)
    if image.width * image.height > PIXELS_PER_IMAGE:
        raise UnreadableImageError(f"it is over the limit of {PIXELS_PER_IMAGE:,} pixels")
    if image.format == "TIFF":  # It would apply Pillow's limit when it allocates.
        image.im = Image.new(image.mode, getattr(image, "_tile_size", image.size), None).im
    return image


def _identified(file: io.BufferedIOBase) -> Image.Image:
    """`Image.open` applies a process-wide limit, which is below what phone cameras produce."""
    Image.init()
    start = file.read(16)
    for factory, accepts in (Image.OPEN[name] for name in _FORMATS if name in Image.OPEN):
        if accepts is None or accepts(start) is True:
            file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return factory(file, "")  # type: ignore[arg-type]
    if start[4:12] not in _HEIC_BRANDS:
        raise UnreadableImageError("it is not an image in a supported format")
    try:
        import pillow_heif  # type: ignore[import-not-found, unused-ignore]
    except ImportError:
        raise UnreadableImageError("HEIC needs a plug-in: pip install pillow-heif") from None
    file.seek(0)
    return pillow_heif.HeifImageFile(file)


def _upright_rgb(image: Image.Image) -> Image.Image:
    _scale_transparent_grey(image)
    image.load()  # Pillow turns a TIFF upright here, and drops its tag.
    try:
        turn = _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata is no reason to lose good pixels.
        turn = None
    rgb = _to_rgb(image)
    return rgb if turn is None else rgb.transpose(turn)


def _scale_transparent_grey(image: Image.Image) -> None:
    """Pillow scales 2- and 4-bit grey pixels to 8 bits, but not their transparent value."""
    tiles = getattr(image, "tile", None)
    if tiles and image.mode == "L" and "transparency" in image.info:
        factor = {"L;2": 85, "L;4": 17}.get(tiles[0].args, 1)
        if image.info["transparency"] * factor <= 255:
            image.info["transparency"] *= factor


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        deep = np.asarray(image)
        if deep.min() < 0 or deep.max() > 65535:
            raise UnreadableImageError("its values lie outside the 16-bit range")
        grey = _eight_bit(deep.astype(np.uint16))
        if "transparency" in image.info:
            grey[deep == image.info["transparency"]] = BACKGROUND[0]
        image = Image.fromarray(grey)
    elif image.mode == "F":
        image = Image.fromarray(_eight_bit(np.asarray(image)))
    elif image.has_transparency_data:
        backdrop = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(backdrop, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4) and pixels.shape[0] in (1, 3, 4):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise UnreadableImageError(f"an array of shape {pixels.shape} is not an image")
    return Image.fromarray(np.ascontiguousarray(_eight_bit(pixels)))


def _eight_bit(pixels: np.ndarray) -> np.ndarray:
    """Scale by the type's range, never by the image's own, which would hide a brightness shift."""
    kind = pixels.dtype.kind
    if pixels.dtype == np.uint8:
        return pixels
    white = 65535 if (kind, pixels.itemsize) == ("u", 2) else 1 if kind in "fb" else 255
    if kind not in "fiub" or not -1e-3 <= pixels.min() <= pixels.max() <= white + 1e-3:
        raise UnreadableImageError(
            f"its {pixels.dtype.name} values must lie between 0 and {white}; "
            "convert it to uint8 without normalising"
        )
    return (pixels.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
