"""Folders of images, with the labels and splits that a tool or a publisher put beside them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from ferryman.core.columns import LazyColumns, constant, fill_rows
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import UNLABELLED, encode_labels
from ferryman.core.text import decode_text
from ferryman.core.warnings import collecting, warn
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts import folders
from ferryman.data.layouts.common import base_name, parent, table_bytes
from ferryman.data.selection import ALL, ColumnRule, Selection, split_called, split_in
from ferryman.data.tables.exports import labelme_classes
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_files import CLASS_LIST, table_labels

# Roboflow's, Tiny-ImageNet's, CVAT's, FiftyOne's, Datumaro's and COCO's. The group is the folder.
_EXPORTS = re.compile(
    r"(|.*/)(?:_classes\.csv|val_annotations\.txt|annotations\.xml|labels\.json"
    r"|annotations/[^/]+\.json|(?:annotations|[^/]*coco)\.json)"
)
_CUB_SPLITS, _CUB_IMAGES = "train_test_split.txt", "images.txt"
# CUB files that only repeat what the folder names say.
_REDUNDANT = ("classes.txt", "image_class_labels.txt")


def read_annotated(container: Container, selection: Selection) -> ImageSet | None:
    images, names = folders.read_with_names(container, selection)
    if images is None:
        return None
    if selection.column_rule is not ColumnRule.UNREAD:
        images = _with_labelme_labels(images, names, container)
        images = _with_exported_labels(images, names, container, selection)
    if selection.has_picked("split"):
        return images
    return _selected_split(
        images, names, [name for name, _ in _exports(container)], container, selection
    )


def _exports(container: Container) -> Iterator[tuple[str, str]]:
    """Each label file in the container, with the folder that holds its images."""
    listing = {parent(name) for name in container.names if base_name(name) == CLASS_LIST}
    for name in container.names:
        if found := _EXPORTS.fullmatch(name):
            yield name, found[1]
        elif name.endswith(".txt") and parent(name) in listing and _is_subset(name):
            yield name, parent(name)


def _is_subset(name: str) -> bool:
    return bool(split_in(base_name(name))) or base_name(name) == "default.txt"


def _with_labelme_labels(images: ImageSet, names: list[str], container: Container) -> ImageSet:
    """The images with the classes from a JSON file next to each, unless folders give them."""
    if len(images.class_names) > 1:
        return images
    listed = {name for name in container.names if name.endswith(".json")}
    files = [
        next((f for f in (f"{name.rpartition('.')[0]}.json", f"{name}.json") if f in listed), "")
        for name in (names if listed else ())
    ]
    try:
        found = labelme_classes(container, files)
    except FerrymanError as error:
        container.used.update(files)
        return images.with_warnings([f"{error} Until then, no flags are used."])
    container.used.update(f"{key}.json" for key in found)
    classes = (found.get(file.removesuffix(".json")) for file in files)
    return images.with_labels(*encode_labels(classes)) if found else images


def _with_exported_labels(
    images: ImageSet, names: list[str], container: Container, selection: Selection
) -> ImageSet:
    """The images with the labels and columns from the label files in the container."""
    labels: dict[int, str | None] = {}
    columns: dict[str, np.ndarray] = {}
    warnings: list[str] = []
    exports = [*_exports(container)]
    everywhere = IdIndex(sorted(container.used) if exports else ())
    for name, folder in exports:
        if (
            selection.is_excluded(name) or len(exports) > 100
        ):  # One file per image is not an export.
            continue
        rows = [row for row, image in enumerate(names) if image.startswith(folder)]
        subset = f"/{base_name(name).rpartition('.')[0]}/"  # Datumaro's subsets may repeat names.
        rows = [row for row in rows if subset in "/" + names[row].removeprefix(folder)] or rows
        # Class folders are what a user sees and changes, so they come before any file.
        if not rows or len({*images.labels[rows].tolist()} - {UNLABELLED}) > 1:
            continue
        source, index = container.describe(name), IdIndex([names[row] for row in rows])
        beside = folder + CLASS_LIST if name.endswith(".txt") else ""
        try:
            content = table_bytes(container, name)
            if "annotations/" in name and name.endswith(".json") and b'"categories"' not in content:
                continue
            table = find_table(content, source, index)
            if name.endswith(".json") and not table.raw.exported:
                continue
            class_list = (
                table_bytes(container, beside) if beside and container.has(beside) else None
            )
            # Tiny-ImageNet's has a box after the class.
            own = replace(selection, label_column="2") if "val_annot" in name else selection
            found, others, messages = table_labels(
                table, index, source, own, class_list, everywhere.find
            )
            given = {rows[image]: label for image, label in found.items() if label}
            if any(labels.get(row) not in (None, label) for row, label in given.items()):
                raise FerrymanError(
                    f"{source} contradicts another label file. Choose one of them with --labels."
                )
            labels = dict.fromkeys(rows) | labels | given
            fill_rows(columns, len(names), [rows[image] for image in found], others)
        except FerrymanError as error:
            if selection.label_column and selection.column_rule is ColumnRule.REQUIRED:
                raise
            messages = [f"{error} Until then, its labels are not used."]
        container.used.update((name, beside))
        warnings += messages
    if labels:
        own_names = [*images.class_names, None]
        merged = (labels.get(row, own_names[label]) for row, label in enumerate(images.labels))
        images = images.with_labels(*encode_labels(merged))
    return images.with_columns(columns).with_warnings(warnings)


def _selected_split(
    images: ImageSet, names: list[str], lists: list[str], container: Container, selection: Selection
) -> ImageSet:
    """The selected split, where lists define the splits, as in CUB. By default all images."""
    files = [name for name in container.names if base_name(name) == _CUB_SPLITS]
    files = [name for name in files if container.has(parent(name) + _CUB_IMAGES)][:1]
    lists = [n for n in lists if n.endswith(".txt") and split_called(n[:-4].rpartition("/")[2])]
    if not (files or lists):
        return images
    for name in files:
        container.used.update(
            parent(name) + each for each in (_CUB_SPLITS, _CUB_IMAGES, *_REDUNDANT)
        )

    @cache
    def rows_by_split() -> dict[str, list[int]]:
        index = IdIndex(names)
        if files:
            return _cub_splits(container, files[0], index)
        return _listed_splits(container, lists, index)

    def split_column(_: str) -> np.ndarray:
        column = constant("", len(names))
        with collecting(), suppress(FerrymanError):  # Only a verb that selects a split needs them.
            for split, rows in rows_by_split().items():
                column[rows] = split
        return column

    has_several = bool(files) or len(lists) > 1
    if has_several and selection.split in (None, ALL) and "split" not in images.samples.columns:
        images = images.with_columns(LazyColumns(["split"], split_column))
    if selection.split is None:
        if selection.column_rule is ColumnRule.UNREAD or not has_several:
            return images
        message = (
            f"{selection.source}: every image is read, whatever its split in "
            f"{listed(files or lists)}. Choose one split with {selection.flag('split')}."
        )
        return images.with_warnings([message])
    splits = rows_by_split()
    kept = {row for split in selection.pick("split", splits) for row in splits[split]}
    unlisted = sorted(set(range(len(names))).difference(*splits.values()))
    if unlisted:
        message = f"left out {listed((names[row] for row in unlisted), 3)}, which no split lists."
        images = images.with_warnings([f"{selection.source}: {message}"])
    return images.take(np.array(sorted(kept), int))


def _listed_splits(container: Container, lists: list[str], index: IdIndex) -> dict[str, list[int]]:
    splits = {}
    for name in lists:
        table = find_table(table_bytes(container, name), container.describe(name), index)
        found = id_column(table, index, container.describe(name))[0].images
        splits[base_name(name)[:-4]] = found[found >= 0].tolist()
    return splits


def _cub_splits(container: Container, name: str, index: IdIndex) -> dict[str, list[int]]:
    """The rows of each split, from CUB's numbered lists of paths and of training flags."""

    def numbered(name: str) -> dict[str, str]:
        text, _ = decode_text(table_bytes(container, name), container.describe(name))
        lines = (line.split(maxsplit=1) for line in text.splitlines())
        return {words[0]: words[-1].strip() for words in lines if words}

    flags, paths = numbered(name), numbered(listing := parent(name) + _CUB_IMAGES)
    splits: dict[str, list[int]] = {"train": [], "test": []}
    missing = []
    for number, path in paths.items():
        if not (found := index.find(f"images/{path}") or index.find(path)):
            missing.append(path)
        elif split := {"1": "train", "0": "test"}.get(flags.get(number, "")):
            splits[split] += found
    if missing:
        warn(
            f"{container.describe(listing)} lists {counted(len(missing), 'image')} that cannot be "
            f"found: {listed(missing, 3)}."
        )
    return splits
