"""CIFAR-10-C. A domain is a corruption, such as `fog`, or one severity of it, such as `fog-3`."""

import re

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts.arrays import load_array
from ferryman.data.layouts.common import base_name, from_stack, join_parts, parent
from ferryman.data.selection import Selection

CIFAR_10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck".split()  # noqa: SIM905
_FILE = re.compile(
    r"([a-z]+_(?:noise|blur)|snow|frost|fog|brightness|contrast|elastic_transform|pixelate"
    r"|jpeg_compression|spatter|saturate)\.npy"
)
_SEVERITIES = 5


def corruption_files(container: Container) -> dict[str, str]:
    return {
        found[1]: name
        for name in container.names
        if (found := _FILE.fullmatch(base_name(name)))
        and container.has(f"{parent(name)}labels.npy")
    }


def read_cifar_c(container: Container, selection: Selection) -> ImageSet | None:
    if not (files := corruption_files(container)):
        return None
    container.used.update(*((name, f"{parent(name)}labels.npy") for name in files.values()))
    if (level := re.fullmatch(r"(\w+)[-/:]([1-5])", selection.domain or "")) and level[1] in files:
        selection.pick("domain", [level[0]])
        return severities(container, files[level[1]])[int(level[2]) - 1]
    chosen = selection.pick("domain", files)
    parts = [_whole(container, files[name]) for name in chosen]
    return join_parts(parts, selection.source, domain=chosen)


def severities(container: Container, name: str) -> list[ImageSet]:
    """The five levels of one corruption. An image has the same id in each."""
    images = _whole(container, name)
    if len(images) % _SEVERITIES:
        raise FerrymanError(
            f"{images.name} does not hold five severities of equal size. Download it again."
        )
    levels = np.split(np.arange(len(images)), _SEVERITIES)
    return [images.take(rows).renamed(images.ids[: len(rows)]) for rows in levels]


def _whole(container: Container, name: str) -> ImageSet:
    labels = load_array(container, f"{parent(name)}labels.npy").astype(np.int64)
    classes = CIFAR_10_CLASSES if labels.max(initial=0) < 10 else None
    return from_stack(container.describe(name), load_array(container, name), labels, classes)
