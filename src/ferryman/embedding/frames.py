"""Images that a caller passes in Python, decoded and resized for a network without any file."""

import math
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.addresses import Address, is_address
from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED
from ferryman.core.preprocessing import Preprocessing, resized
from ferryman.core.samples import Samples
from ferryman.data.decoding import Decoded, ToDecode, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.memory import as_array, from_memory
from ferryman.data.rasters.from_array import is_one_frame
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.data.resizing import NetworkInput, Transformed

# From this many pixels on, Pillow's resize can take longer than a small network. torch's is eight
# times as fast, and differs from it by one level in about one value per 500.
_LARGE_FRAME = 2**16
_NAME = "The input"


@dataclass(frozen=True)
class Frame:
    """The pixels (H, W, C) that a network takes, and the image's upright width and height."""

    pixels: np.ndarray
    size: tuple[int, int]


def read_frames(
    images: Any, composite: Composite, resize: NetworkInput | Transformed | None
) -> Iterator[Frame]:
    """Yield one image or many as a network takes them, decoding each only when it is needed.

    If `resize` is None, they keep their own size.
    """
    opened = _opened(images, composite)
    n_clipped = 0
    for row in range(len(opened)):
        try:
            if isinstance(opened, ImageSet):
                job = opened._to_decode(row)
            elif not isinstance(job := opened[row], ToDecode):
                job = ToDecode(_stored(job), composite)
            frame = _frame(job, resize)
        except UnreadableImageError as error:
            raise FerrymanError(f"{_name(opened, row)} cannot be read: {error}.") from error
        n_clipped += job.omitted.clipped
        if 2 * n_clipped > len(opened):
            raise FerrymanError(
                f"{_name(opened, row)}: most values lie outside the range that the encoder's "
                f"images are read with ({Composite(range=job.composite.range)}), and would turn "
                "black or white. Scale the images to that range."
            )
        yield frame


def as_image_set(images: Any, composite: Composite) -> ImageSet:
    """One image or many as a set. Files are named by their paths."""
    if isinstance(opened := _opened(images, composite), ImageSet):
        return opened
    items: Sequence[Any] = opened
    ids = [
        os.fspath(each) if isinstance(each, str | os.PathLike) else str(row)
        for row, each in enumerate(items)
    ]
    samples = Samples.of(np.full(len(ids), UNLABELLED), [], ids)
    return ImageSet(_NAME, samples, lambda row: _stored(items[row]), _composite=composite)


def box_in_image(box: Sequence[float], size: tuple[int, int], wanted: Preprocessing) -> list[float]:
    """Convert a box (left, top, right, bottom) from a network's input to an image of `size`."""
    scaled = wanted.scaled(*size)
    axes = [*zip(wanted.top_left(scaled), size, scaled, strict=True)] * 2
    return [(x + start) * own / n for x, (start, own, n) in zip(box, axes, strict=True)]


def _opened(images: Any, composite: Composite) -> Sequence[Any] | ImageSet:
    if isinstance(images, ImageSet):
        return _with_composite(images, composite)
    if _is_one_image(images, composite):
        return [images]
    is_ragged = isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in "OU"
    if is_ragged or isinstance(images, list | tuple | Iterator):
        if not (items := list(images)):
            raise FerrymanError("No images were given. Pass at least one.")
        return items
    return from_memory(images, _NAME).read_with(composite)


def _is_one_image(images: Any, composite: Composite) -> bool:
    if isinstance(images, str | bytes | os.PathLike | Image.Image | ToDecode):
        return True
    shape = tuple(getattr(images, "shape", ()))
    if len(shape) != 3:
        return len(shape) == 2
    has_the_bands = (composite.n_bands or 1) > 1 and composite.n_bands in (shape[0], shape[2])
    return has_the_bands or is_one_frame(shape) or (shape[0] == 3 and hasattr(images, "detach"))


def _with_composite(images: ImageSet, composite: Composite) -> ImageSet:
    """The bands and the range that were given to `load_images` take precedence, as in a verb."""
    own, wanted = images._composite, composite
    if own.bands:
        wanted = replace(wanted, bands=own.bands, n_bands=own.n_bands)
    if own.range and not own.default_range:
        wanted = replace(wanted, range=own.range, default_range=False)
    if wanted.channels != composite.channels:
        raise FerrymanError(
            f"{images.name} was loaded with {wanted}, but the encoder takes {composite.channels} "
            "bands. Load it with that many bands."
        )
    return images.read_with(wanted)


def _stored(image: Any) -> Any:
    if is_address(image):
        try:
            return Address.of(image).read_bytes()
        except FileNotFoundError:
            raise UnreadableImageError("it does not exist") from None
    if isinstance(image, str | os.PathLike):
        if (path := Path(image)).is_dir():
            raise UnreadableImageError("it is a folder, so pass ferryman.load_images(FOLDER)")
        return path
    if isinstance(image, bytes | Image.Image):
        return image
    if hasattr(image, "__array__"):
        return as_array(image)
    raise UnreadableImageError(
        f"it is of type {type(image).__name__}, not a path, a Pillow image, an array or a tensor"
    )


def _name(opened: Sequence[Any] | ImageSet, row: int) -> str:
    if isinstance(opened, ImageSet):
        return f"{opened.name}: image {opened.ids[row]}"
    if isinstance(opened[row], str | os.PathLike):
        return os.fspath(opened[row])
    return "The image" if len(opened) == 1 else f"The image at index {row}"


def _frame(job: ToDecode, resize: NetworkInput | Transformed | None) -> Frame:
    if resize is None:
        decoded = decode_bands(job)
        return _joined([np.asarray(each) for each in decoded.groups], decoded)
    if isinstance(resize, Transformed):
        pixels, (height, width) = resize(job)
        return Frame(pixels, (width, height))
    wanted = resize.preprocessing
    if (plain := _plain_pixels(job)) is not None and _suits_torch(plain.shape[1::-1], wanted):
        pixels, (height, width, channels) = _resized_by_torch(plain, wanted), plain.shape
        return Frame(pixels if channels == 3 else pixels.repeat(3, axis=2), (width, height))
    decoded = decode_bands(job, 2 * wanted.resized_side, resize.draft)
    if not isinstance(job.stored, Path | bytes) and _suits_torch(decoded.groups[0].size, wanted):
        groups = [_resized_by_torch(np.asarray(each), wanted) for each in decoded.groups]
    else:
        groups = [np.asarray(resized(each, wanted)) for each in decoded.groups]
    return _joined(groups, decoded)


def _joined(groups: list[np.ndarray], decoded: Decoded) -> Frame:
    pixels = np.dstack(groups)[..., : decoded.channels] if groups[1:] else groups[0]
    return Frame(pixels, decoded.size)


def _plain_pixels(job: ToDecode) -> np.ndarray | None:
    """Return a grey or RGB array (H, W, C) whose values decoding would not change, or None."""
    array = job.stored
    if _is_plain_picture(array):
        array = np.array(array)
    if job.composite or not isinstance(array, np.ndarray) or array.dtype != np.uint8:
        return None
    if array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3)):
        return np.atleast_3d(array)
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] > 4:
        return array.transpose(1, 2, 0)
    return None


def _is_plain_picture(image: Any) -> bool:
    """A picture from a file may have frames, more bits or a turn, so it is not plain."""
    return type(image) is Image.Image and image.mode in ("L", "RGB") and not image.info


def _suits_torch(size: tuple[int, ...], wanted: Preprocessing) -> bool:
    """Whether this is a large frame that is only shrunk and cropped, by a filter of torch's."""
    return (
        math.prod(size) >= _LARGE_FRAME
        and "torch" in sys.modules
        and min(size) >= wanted.resized_side >= wanted.image_size
        and wanted.interpolation in ("bilinear", "bicubic")
        and not wanted.pad
    )


def _resized_by_torch(pixels: np.ndarray, wanted: Preprocessing) -> np.ndarray:
    import torch

    if not pixels.flags.writeable or min(pixels.strides) < 0:  # torch takes neither.
        pixels = pixels.copy()
    scaled = wanted.scaled(pixels.shape[1], pixels.shape[0])
    batch = torch.from_numpy(pixels)[None].permute(0, 3, 1, 2)
    batch = torch.nn.functional.interpolate(
        batch, scaled[::-1], mode=wanted.interpolation, antialias=True
    )
    (left, top), size = wanted.top_left(scaled), wanted.image_size
    return batch.numpy()[0, :, top : top + size, left : left + size].transpose(1, 2, 0)
