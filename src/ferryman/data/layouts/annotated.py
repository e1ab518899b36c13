"""Folders of images, with the labels and splits that a tool or a publisher put beside them."""

import re
from collections.abc import Iterator
from dataclasses import replace

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED, encode_labels
from ferryman.data.choice import Choice, ColumnRule, split_in
from ferryman.data.containers.base import Container
from ferryman.data.headers import find_sheet
from ferryman.data.id_index import IdIndex
from ferryman.data.images import ImageSet
from ferryman.data.label_files import CLASS_LIST, table_labels
from ferryman.data.layouts import folders
from ferryman.data.layouts.flag_files import flagged_classes
from ferryman.data.layouts.image_files import base_name, parent
from ferryman.data.layouts.listed_splits import chosen_split
from ferryman.data.layouts.stored_labels import table_bytes

# Roboflow's, Tiny-ImageNet's, CVAT's, FiftyOne's, Datumaro's and COCO's. The group is the folder.
_EXPORTS = re.compile(
    r"(|.*/)(?:_classes\.csv|val_annotations\.txt|annotations\.xml|labels\.json"
    r"|annotations/[^/]+\.json|(?:annotations|[^/]*coco)\.json)"
)


def read(container: Container, choice: Choice) -> ImageSet | None:
    images, names = folders.read_with_names(container, choice)
    if images is None:
        return None
    if choice.column_rule is not ColumnRule.UNREAD:
        images = _labelled(_flagged(images, names, container, choice), names, container, choice)
    if choice.has_picked("split"):
        return images
    return chosen_split(images, names, [name for name, _ in _exports(container)], container, choice)


def _exports(container: Container) -> Iterator[tuple[str, str]]:
    """Each file of labels, with the folder that its images lie below."""
    listing = {parent(name) for name in container.names if base_name(name) == CLASS_LIST}
    for name in container.names:
        if found := _EXPORTS.fullmatch(name):
            yield name, found[1]
        elif name.endswith(".txt") and parent(name) in listing and _is_subset(name):
            yield name, parent(name)


def _is_subset(name: str) -> bool:
    return bool(split_in(base_name(name))) or base_name(name) == "default.txt"


def _flagged(images: ImageSet, names: list[str], container: Container, choice: Choice) -> ImageSet:
    """With the classes in a JSON file beside each image, unless folders give them."""
    if len(images.class_names) > 1:
        return images
    listed = {name for name in container.names if name.endswith(".json")}
    files = [
        next((f for f in (f"{name.rpartition('.')[0]}.json", f"{name}.json") if f in listed), "")
        for name in (names if listed else ())
    ]
    try:
        found = flagged_classes(container, files)
    except FerrymanError as error:
        container.used.update(files)
        return images.with_warnings([f"{error} Until then no flags are used."])
    container.used.update(f"{key}.json" for key in found)
    classes = (found.get(file.removesuffix(".json")) for file in files)
    return images.with_labels(*encode_labels(classes)) if found else images


def _labelled(images: ImageSet, names: list[str], container: Container, choice: Choice) -> ImageSet:
    labels: dict[int, str | None] = {}
    warnings: list[str] = []
    exports = [*_exports(container)]
    everywhere = IdIndex(sorted(container.used) if exports else ())
    for name, folder in exports:
        if choice.is_passed_over(name) or len(exports) > 100:  # A file for each image is no export.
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
            sheet = find_sheet(content, source, index)
            if name.endswith(".json") and not sheet.grid.exported:
                continue
            class_list = (
                table_bytes(container, beside) if beside and container.has(beside) else None
            )
            # Tiny-ImageNet's has a box after the class.
            own = replace(choice, label_column="2") if "val_annot" in name else choice
            found, noticed = table_labels(sheet, index, source, own, class_list, everywhere.find)
            given = {rows[image]: label for image, label in found.items() if label}
            if any(labels.get(row) not in (None, label) for row, label in given.items()):
                raise FerrymanError(f"{source} contradicts another file. Pass one with --labels.")
            labels = dict.fromkeys(rows) | labels | given
        except FerrymanError as error:
            if choice.label_column and choice.column_rule is ColumnRule.REQUIRED:
                raise
            noticed = [f"{error} Until then its labels are not used."]
        container.used.update((name, beside))
        warnings += noticed
    if labels:
        own_names = [*images.class_names, None]
        merged = (labels.get(row, own_names[label]) for row, label in enumerate(images.labels))
        images = images.with_labels(*encode_labels(merged))
    return images.with_warnings(warnings)
