"""CIFAR-10 and CIFAR-100, in their Python and binary versions."""

import re
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.data.choice import Choice
from ferryman.data.containers.base import Container
from ferryman.data.images import ImageSet, concatenate
from ferryman.data.layouts.image_files import base_name, parent
from ferryman.data.layouts.stacks import from_stack, names_in, records
from ferryman.data.safe_pickle import load_plain_pickle

_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_CLASS_LISTS = (
    "batches.meta",
    "batches.meta.txt",
    "meta",
    "coarse_label_names.txt",
    "fine_label_names.txt",
)
_IMAGE_BYTES = 3_072


def read(container: Container, choice: Choice) -> ImageSet | None:
    names = [name for name in container.names if _BATCH.fullmatch(base_name(name))]
    if not names:
        return None
    container.used.update(names)
    container.used.update(parent(name) + each for name in names for each in _CLASS_LISTS)
    if len(folders := {parent(name).rstrip("/") for name in names}) > 1:
        chosen = choice.pick("domain", folders)
        names = [name for name in names if parent(name).rstrip("/") in chosen]
    splits = {name: "test" if base_name(name).startswith("test") else "train" for name in names}
    chosen = choice.pick("split", splits.values())
    names = [name for name in names if splits[name] in chosen]
    images = concatenate([_batch(container, name, choice) for name in names], choice.source)
    numbers = [int(n[0]) for name in names if (n := re.search(r"\d+", base_name(name)))]
    if len(container.names) > 1 and numbers and len(numbers) < max(numbers):
        images = images.with_warnings([f"{choice.source} lacks some of its data_batch files."])
    return images.renamed(list(map(str, range(len(images)))))


def _batch(container: Container, name: str, choice: Choice) -> ImageSet:
    columns = ["label"] if "batch" in base_name(name) else ["coarse_label", "fine_label"]
    column = str(choice.pick_label_column(columns, columns))
    source, folder = container.describe(name), parent(name)
    labels: Any
    if name.endswith(".bin"):
        rows = records(container, name, len(columns) + _IMAGE_BYTES)
        pixels, labels = rows[:, len(columns) :], rows[:, columns.index(column)].astype(np.int64)
        listing = "batches.meta.txt" if column == "label" else f"{column}_names.txt"
        classes = names_in(container, folder + listing)
    else:
        batch = load_plain_pickle(container.read(name), source)
        pixels, labels = np.asarray(batch.get("data")), batch.get(f"{column}s")
        if labels is None or pixels.shape[1:] != (_IMAGE_BYTES,) or pixels.dtype != np.uint8:
            raise FerrymanError(f"{source} lacks CIFAR's 'data' or '{column}s'. Download it again.")
        meta, classes = folder + ("batches.meta" if column == "label" else "meta"), None
        if container.has(meta):
            listed = load_plain_pickle(container.read(meta), container.describe(meta))
            classes = listed.get(f"{column}_names")
    return from_stack(source, pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels, classes)
