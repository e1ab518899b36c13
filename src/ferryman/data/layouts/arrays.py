"""`.npy` arrays of images: alone, in a folder, or as the members of an `.npz`."""

import io
import math
import re
from functools import partial
from typing import Any

import numpy as np

from ferryman.core.columns import LazyColumns, array_column
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import is_binary, named_labels
from ferryman.data.archives import mapped_bytes
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts import folders
from ferryman.data.layouts.common import (
    IMAGE_ENDINGS,
    base_name,
    ending,
    from_stack,
    join_parts,
    labels_if_readable,
    parent,
    splits_of,
)
from ferryman.data.rasters.from_array import is_one_frame
from ferryman.data.selection import LABEL_WORDS, USUAL_COLUMNS, Selection, split_in

_IMAGE_NAMES = ("images", "image", "x", "data")
_NOT_LABELS = ("ids", "class_names", "classes")


def read_arrays(container: Container, selection: Selection) -> ImageSet | None:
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
            f"{selection.source} holds {listed(map(_stem, names))}, but no images of shape "
            "(N, H, W) or (N, H, W, C). If these are embeddings, call that array 'embeddings'."
        )
    if all(is_one_frame(arrays[name].shape) for name in stacks):
        return folders.read_with_names(container, selection, stacks)[0]
    stacks = [name for name in stacks if _stem(name) in _IMAGE_NAMES] or stacks
    container.used.update(stacks)
    stacks = selection.pick_files(stacks)
    if has_domains := len({split_in(name) for name in stacks}) < len(stacks):
        chosen = selection.pick("domain", (name.removesuffix(".npy") for name in stacks))
        stacks = [name for name in stacks if name.removesuffix(".npy") in chosen]
    parts = [_images(container, name, arrays, selection) for name in stacks]
    domains = [name.removesuffix(".npy") for name in stacks if has_domains]
    return join_parts(parts, selection.source, split=splits_of(stacks), domain=domains)


def _images(
    container: Container, name: str, arrays: dict[str, np.ndarray], selection: Selection
) -> ImageSet:
    near = {
        _stem(other): other
        for other, values in arrays.items()
        if values.ndim in (1, 2)
        if split_in(other) in (None, split_in(name)) and parent(other) in ("", parent(name))
    }
    beside: dict[str, Any] = {key: arrays[other] for key, other in near.items()}
    source, count = container.describe(name), len(arrays[name])
    column = _label_array(beside, count, selection) or ""
    listing = next((key for key in ("class_names", "classes") if _is_flat(beside.get(key))), "")
    labels, classes = beside.get(column), beside.get(listing)
    if labels is None or _is_flat(labels):
        images = from_stack(source, arrays[name], labels, classes)
    else:
        read = partial(named_labels, labels, classes, container.describe(near[column]))
        labels, classes, warnings = labels_if_readable(read, count, selection)
        images = from_stack(source, arrays[name]).with_labels(labels, classes)
        images = images.with_warnings(warnings)
    vectors = (key for key, values in beside.items() if _is_flat(values) and len(values) == count)
    others = {key: beside[key].ravel() for key in vectors if key not in (column, *_NOT_LABELS)}
    images = images.with_columns(LazyColumns(others, lambda key: array_column(others[key])))
    container.used.update(near[key] for key in (column, listing, *others) if key)
    if _is_flat(ids := beside.get("ids", np.empty(0))) and len(ids) == count:
        container.used.add(near["ids"])
        return images.renamed(ids.ravel().astype(str).tolist())
    return images


def _label_array(beside: dict[str, np.ndarray], count: int, selection: Selection) -> str | None:
    """The name of the labels' array. One with rows of numbers may be boxes, so it ranks last."""
    flat = [key for key, values in beside.items() if _is_flat(values) and key not in _NOT_LABELS]
    wide = [
        key
        for key, values in beside.items()
        if not _is_flat(values) and len(values) == count
        if key == selection.label_column or _sounds_like_labels(key) or _is_one_hot(values)
    ]
    if any(map(_sounds_like_labels, flat)) and selection.label_column not in wide:
        wide = []
    return selection.pick_label_column(
        flat + wide, [*filter(_sounds_like_labels, wide)] or flat or wide
    )


def _is_flat(values: np.ndarray | None) -> bool:
    return values is not None and values.size == len(values)


def _sounds_like_labels(key: str) -> bool:
    return bool({*re.findall("[a-z]+", key)} & {*USUAL_COLUMNS, *LABEL_WORDS, "targets"})


def _is_one_hot(rows: np.ndarray) -> bool:
    return is_binary(rows) and bool((np.count_nonzero(rows, axis=1) == 1).all())


def _stem(name: str) -> str:
    return base_name(name).lower().removesuffix(".npy")


def load_array(container: Container, name: str) -> np.ndarray:
    """An `.npy` file as a memory-mapped array, even if it is inside an archive."""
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
