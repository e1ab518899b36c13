"""`.npy` arrays of images: alone, in a folder, or as the members of an `.npz`."""

import io
import math
from dataclasses import replace

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.choice import Choice, split_in
from ferryman.data.containers.base import Container
from ferryman.data.containers.unpacking import mapped_bytes
from ferryman.data.images import ImageSet, concatenate
from ferryman.data.layouts.image_files import IMAGE_ENDINGS, base_name, ending, parent
from ferryman.data.layouts.stacks import from_stack

_IMAGE_NAMES = ("images", "image", "x", "data")
_NOT_LABELS = ("ids", "class_names", "classes")


def read(container: Container, choice: Choice) -> ImageSet | None:
    names = [name for name in container.names if ending(name) == "npy"]
    if len(container.names) == 1 and container.start_of(container.names[0], 6) == b"\x93NUMPY":
        names = list(container.names)
    if not names or (
        len(container.names) > 1 and IMAGE_ENDINGS & set(map(ending, container.names))
    ):
        return None
    if container.names == names[:1] and container.has(beside := f"{parent(names[0])}labels.npy"):
        names = [names[0], beside] if _stem(names[0]) in _IMAGE_NAMES else names
    arrays = {name: load_array(container, name) for name in names}
    stacks = [name for name in names if arrays[name].ndim in (3, 4)]
    if not stacks:
        raise FerrymanError(
            f"{choice.source} holds {listed(map(_stem, names))}, but no images of shape "
            "(N, H, W) or (N, H, W, C). If these are embeddings, call that array 'embeddings'."
        )
    stacks = [name for name in stacks if _stem(name) in _IMAGE_NAMES] or stacks
    stacks = choice.pick_files(stacks)
    if len({split_in(name) for name in stacks}) < len(stacks):
        chosen = choice.pick("domain", (name.removesuffix(".npy") for name in stacks))
        stacks = [name for name in stacks if name.removesuffix(".npy") in chosen]
    return concatenate([_images(container, name, arrays, choice) for name in stacks], choice.source)


def _images(
    container: Container, name: str, arrays: dict[str, np.ndarray], choice: Choice
) -> ImageSet:
    beside = {
        _stem(other): values
        for other, values in arrays.items()
        if values.ndim in (1, 2) and values.size == len(values)
        if split_in(other) in (None, split_in(name)) and parent(other) in ("", parent(name))
    }
    columns = [key for key in beside if key not in _NOT_LABELS]
    column = choice.pick_label_column(columns, columns)
    classes = beside.get("class_names", beside.get("classes"))
    images = from_stack(container.describe(name), arrays[name], beside.get(column or ""), classes)
    if len(ids := beside.get("ids", np.empty(0))) == len(images):
        return replace(images, ids=ids.ravel().astype(str).tolist())
    return images


def _stem(name: str) -> str:
    return base_name(name).lower().removesuffix(".npy")


def load_array(container: Container, name: str) -> np.ndarray:
    """Map an `.npy` file, wherever it lies."""
    content, source = mapped_bytes(container, name), container.describe(name)
    header, npy = io.BytesIO(content[: 2**16].tobytes()), np.lib.format
    try:
        first_version = npy.read_magic(header) == (1, 0)
        parse = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
        shape, fortran, kind = parse(header)
        if kind.hasobject:
            raise FerrymanError(
                f"{source} holds pickled Python objects, which are never loaded. "
                "Save it as numbers or text."
            )
        body = content[header.tell() :][: math.prod(shape) * kind.itemsize]
        return body.view(kind).reshape(shape, order="F" if fortran else "C")
    except FerrymanError:
        raise
    except Exception as error:  # The header is Python text, which fails in many ways.
        raise FerrymanError(f"{source} is a damaged array ({error}). Write it again.") from error
