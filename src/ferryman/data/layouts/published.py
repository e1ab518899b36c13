"""Public data sets in their publishers' formats: CIFAR, STL-10, MNIST's IDX and PACS."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from ferryman.core.columns import text_column
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text
from ferryman.data.archives import mapped_bytes, plain_start
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts.arrays import load_array
from ferryman.data.layouts.common import (
    base_name,
    class_list,
    fixed_records,
    from_stack,
    image_names,
    join_parts,
    parent,
    splits_of,
    table_bytes,
    unread_file,
)
from ferryman.data.layouts.safe_pickle import load_plain_pickle
from ferryman.data.selection import Selection

_CIFAR_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_CIFAR_CLASS_LISTS = (
    "batches.meta",
    "batches.meta.txt",
    "meta",
    "coarse_label_names.txt",
    "fine_label_names.txt",
)
_CIFAR_IMAGE_BYTES = 3_072
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_PACS_LIST = re.compile(r"(.+)_(train|crossval|test)_kfold\.txt")
_PACS_ROOTS = ("", "kfold/", "PACS/", "images/", "pacs/images/")
CIFAR_10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
_CORRUPTION_FILE = re.compile(
    r"([a-z]+_(?:noise|blur)|snow|frost|fog|brightness|contrast|elastic_transform|pixelate"
    r"|jpeg_compression|spatter|saturate)\.npy"
)
_SEVERITIES = 5


def read_cifar(container: Container, selection: Selection) -> ImageSet | None:
    """CIFAR-10 and CIFAR-100, in their Python and binary versions."""
    names = [name for name in container.names if _CIFAR_BATCH.fullmatch(base_name(name))]
    if not names:
        return None
    container.used.update(names)
    container.used.update(parent(name) + each for name in names for each in _CIFAR_CLASS_LISTS)
    if len(folders := {parent(name).rstrip("/") for name in names}) > 1:
        chosen = selection.pick("domain", folders)
        names = [name for name in names if parent(name).rstrip("/") in chosen]
    splits = {name: "test" if base_name(name).startswith("test") else "train" for name in names}
    chosen = selection.pick("split", splits.values())
    names = [name for name in names if splits[name] in chosen]
    images = join_parts(
        [_cifar_batch(container, name, selection) for name in names],
        selection.source,
        split=[splits[name] for name in names],
        domain=[parent(name).rstrip("/") for name in names],
    )
    numbers = [int(n[0]) for name in names if (n := re.search(r"\d+", base_name(name)))]
    if len(container.names) > 1 and numbers and len(numbers) < max(numbers):
        images = images.with_warnings([f"{selection.source} lacks some of its data_batch files."])
    return images.renamed(list(map(str, range(len(images)))))


def _cifar_batch(container: Container, name: str, selection: Selection) -> ImageSet:
    columns = ["label"] if "batch" in base_name(name) else ["coarse_label", "fine_label"]
    column = str(selection.pick_label_column(columns, columns))
    source, folder = container.describe(name), parent(name)
    labels: Any
    if name.endswith(".bin"):
        rows = fixed_records(container, name, len(columns) + _CIFAR_IMAGE_BYTES)
        pixels, labels = rows[:, len(columns) :], rows[:, columns.index(column)].astype(np.int64)
        listing = "batches.meta.txt" if column == "label" else f"{column}_names.txt"
        classes = class_list(container, folder + listing)
    else:
        batch = load_plain_pickle(container.read(name), source)
        pixels, labels = np.asarray(batch.get("data")), batch.get(f"{column}s")
        if labels is None or pixels.shape[1:] != (_CIFAR_IMAGE_BYTES,) or pixels.dtype != np.uint8:
            raise FerrymanError(f"{source} lacks CIFAR's 'data' or '{column}s'. Download it again.")
        meta, classes = folder + ("batches.meta" if column == "label" else "meta"), None
        if container.has(meta):
            listed = load_plain_pickle(container.read(meta), container.describe(meta))
            classes = listed.get(f"{column}_names")
    return from_stack(source, pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, classes)


def read_stl10(container: Container, selection: Selection) -> ImageSet | None:
    """STL-10's binary files, including its unlabelled split."""
    pattern = re.compile(r"(train|test|unlabeled)_X\.bin")
    files = {m[1]: name for name in container.names if (m := pattern.fullmatch(base_name(name)))}
    if not files:
        return None
    chosen = selection.pick("split", files)
    parts = [_stl10_split(container, files[split], split) for split in chosen]
    return join_parts(parts, selection.source, split=chosen)


def _stl10_split(container: Container, name: str, split: str) -> ImageSet:
    # Each plane is stored column by column.
    pixels = (
        fixed_records(container, name, 3 * 96 * 96).reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1)
    )
    label_file = f"{parent(name)}{split}_y.bin"
    container.used.update((name, label_file, f"{parent(name)}class_names.txt"))
    if not container.has(label_file):
        lacking = [f"{container.describe(label_file)} is missing, so there are no labels."]
        images = from_stack(container.describe(name), pixels)
        return images if split == "unlabeled" else images.with_warnings(lacking)
    labels = fixed_records(container, label_file, 1)[:, 0].astype(np.int64)
    if labels.min() < 1 or labels.max() > 10:
        raise FerrymanError(
            f"{container.describe(label_file)} has labels outside 1 to 10. Download it again."
        )
    classes = class_list(container, f"{parent(name)}class_names.txt")
    return from_stack(container.describe(name), pixels, labels - 1, classes)


def read_idx(container: Container, selection: Selection) -> ImageSet | None:
    """IDX files, as in MNIST and Fashion-MNIST, compressed or not."""
    named = [name for name in container.names if re.search(r"images[-.]idx[34]", base_name(name))]
    names = [name for name in named if name.removesuffix(".gz") == name or name[:-3] not in named]
    if not names and len(container.names) == 1 and not image_names(container):
        names = (
            container.names if _is_idx_header(plain_start(container, container.names[0], 4)) else []
        )
    if not names:
        return None
    names = selection.pick_files(names)
    parts = [_idx_images(container, name) for name in names]
    return join_parts(parts, selection.source, split=splits_of(names))


def _idx_images(container: Container, name: str) -> ImageSet:
    pixels, source = _idx_array(container, name), container.describe(name)
    if pixels.ndim < 3:
        raise FerrymanError(f"{source} holds no images. Pass the images file, or its folder.")
    beside = re.sub(r"images([-.])idx\d", r"labels\1idx1", base_name(name)).removesuffix(".gz")
    label_files = parent(name) + beside, parent(name) + beside + ".gz"
    container.used.update((name, name + ".gz", *label_files))  # Unpacking leaves both.
    for label_file in label_files:
        if label_file != name and container.has(label_file):
            return from_stack(source, pixels, _idx_array(container, label_file))
    return from_stack(source, pixels)


def _is_idx_header(start: bytes) -> bool:
    return (
        len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 1 <= start[3] <= 4
    )


def _idx_array(container: Container, name: str) -> np.ndarray:
    content = mapped_bytes(container, name)
    header = content[:4].tobytes()
    if _is_idx_header(header) and len(content) >= (start := 4 + 4 * header[3]):
        shape, kind = content[4:start].view(">u4").tolist(), np.dtype(_IDX_TYPES[header[2]])
        if len(content) - start == math.prod(shape) * kind.itemsize > 0:
            return content[start:].view(kind).reshape(shape)
    raise FerrymanError(
        f"{container.describe(name)} is not a complete IDX file, since its header and its length "
        "disagree. Download it again."
    )


def read_pacs_lists(container: Container, selection: Selection) -> ImageSet | None:
    """PACS lists such as `photo_train_kfold.txt`, with a path and a number on each line.

    They are used when a split is asked for, or when nothing but lists was passed.
    """
    lists = {
        name: found for name in container.names if (found := _PACS_LIST.fullmatch(base_name(name)))
    }
    container.used.update(lists)
    if not lists or (selection.split is None and len(lists) < len(container.names)):
        return None
    for name in lists:  # The images of other splits are not left over.
        with suppress(FerrymanError):
            container.used.update(_pacs_files(container, name).values())
    for group, option in enumerate(("domain", "split"), 1):
        chosen = selection.pick(option, (found[group] for found in lists.values()))
        lists = {name: found for name, found in lists.items() if found[group] in chosen}
    by_list = {name: _pacs_files(container, name) for name in lists}
    files = {path: file for found in by_list.values() for path, file in found.items()}
    columns = {}
    for group, option in enumerate(("domain", "split"), 1):
        if len({found[group] for found in lists.values()}) > 1:
            # A test list repeats the whole domain, so the other lists override it.
            in_order = sorted(lists, key=lambda name: lists[name][2] != "test")
            value = {path: lists[name][group] for name in in_order for path in by_list[name]}
            columns[option] = text_column(value[path] for path in files)
    # The class folder is the label, since lists disagree on whether the numbers start at 0 or 1.
    labels, classes = encode_labels(base_name(parent(path).rstrip("/")) for path in files)
    warnings = []
    if any(found[2] == "test" for found in lists.values()):
        warnings.append(
            f"{selection.source}: a PACS test list holds the whole domain, so it overlaps the "
            "training list."
        )
    names = list(files.values())
    return ImageSet(
        selection.source,
        Samples.of(labels, classes, list(files), columns),
        lambda i: unread_file(container, names[i]),
        warnings,
    )


def _pacs_files(container: Container, name: str) -> dict[str, str]:
    """Each listed path, with the name that the container knows it by."""
    source = container.describe(name)
    lines = decode_text(table_bytes(container, name), source)[0].replace("\\", "/").splitlines()
    paths = [re.sub(r"\s+-?\d+$", "", line.strip()) for line in lines if line.strip()]
    folder = parent(name)
    above = parent(folder.rstrip("/")) if folder else "../"
    for root in (start + root for start in (folder, above) for root in _PACS_ROOTS):
        if any(container.has(root + path) for path in paths[:10]):
            return {path: root + path for path in paths}
    raise FerrymanError(
        f"{source} lists images such as {paths[0] if paths else 'none'}, which were not found "
        "near it. Put the list in or next to the folder that holds the domains."
    )


def corruption_files(container: Container) -> dict[str, str]:
    return {
        found[1]: name
        for name in container.names
        if (found := _CORRUPTION_FILE.fullmatch(base_name(name)))
        and container.has(f"{parent(name)}labels.npy")
    }


def read_cifar_c(container: Container, selection: Selection) -> ImageSet | None:
    """CIFAR-10-C. A domain is a corruption, such as `fog`, or one severity, such as `fog-3`."""
    if not (files := corruption_files(container)):
        return None
    container.used.update(*((name, f"{parent(name)}labels.npy") for name in files.values()))
    if (level := re.fullmatch(r"(\w+)[-/:]([1-5])", selection.domain or "")) and level[1] in files:
        selection.pick("domain", [level[0]])
        return severities(container, files[level[1]])[int(level[2]) - 1]
    chosen = selection.pick("domain", files)
    parts = [_corruption(container, files[name]) for name in chosen]
    return join_parts(parts, selection.source, domain=chosen)


def severities(container: Container, name: str) -> list[ImageSet]:
    """The five levels of one corruption. An image has the same id in each."""
    images = _corruption(container, name)
    if len(images) % _SEVERITIES:
        raise FerrymanError(
            f"{images.name} does not hold five severities of equal size. Download it again."
        )
    levels = np.split(np.arange(len(images)), _SEVERITIES)
    return [images.take(rows).renamed(images.ids[: len(rows)]) for rows in levels]


def _corruption(container: Container, name: str) -> ImageSet:
    labels = load_array(container, f"{parent(name)}labels.npy").astype(np.int64)
    classes = CIFAR_10_CLASSES if labels.max(initial=0) < 10 else None
    return from_stack(container.describe(name), load_array(container, name), labels, classes)
