"""Recognise a source by its content and read it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.choice import Choice
from ferryman.data.containers.base import Container
from ferryman.data.containers.folder import Folder
from ferryman.data.containers.tar_archive import TarArchive, is_tar
from ferryman.data.containers.zip_archive import ZipArchive
from ferryman.data.images import ImageSet
from ferryman.data.layouts import (
    annotated,
    arrays,
    cifar,
    cifar_c,
    idx,
    image_lists,
    metadata,
    parquet,
    stl10,
    webdataset,
)
from ferryman.data.unused import unused_warnings

# The first that recognises the content wins, so plain folders come last.
_LAYOUTS = (
    metadata,
    parquet,
    stl10,
    cifar,
    cifar_c,
    arrays,
    idx,
    image_lists,
    webdataset,
    annotated,
)
_SHARD_RANGE = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}(.*)")


def read_images(path: Path, choice: Choice) -> ImageSet:
    with _damage_explained(path):
        container = _open_container(path)
        found = (layout.read(container, choice) for layout in _LAYOUTS)
        images = next((images for images in found if images is not None), None)
    if not images:
        holding = f" It holds {listed(container.names, 3)}." if len(container.names) > 1 else ""
        raise FerrymanError(
            f"{path} holds no images in a known layout.{holding} Pass a folder or archive of "
            "images, or one of the formats in docs/data.md."
        )
    selection = (choice.split, choice.domain)
    origin = {"path": str(path.absolute()), "split": choice.split, "domain": choice.domain}
    return replace(
        images.with_warnings(unused_warnings(container, choice, images.ids)),
        name=choice.source,
        _stamp=lambda: f"{container.stamp()} {selection}",
        _origin=origin,
    )


def published_corruptions(path: Path) -> dict[str, list[ImageSet]]:
    """Each corruption of a CIFAR-10-C folder or archive, by severity. Empty for other sources."""
    with _damage_explained(path):
        container = _open_container(path)
        files = cifar_c.corruption_files(container)
        return {name: cifar_c.severities(container, file) for name, file in files.items()}


@contextmanager
def _damage_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # Archive and array libraries report damage through many types.
        raise FerrymanError(
            f"{path} cannot be read: {str(error) or type(error).__name__}. It may be damaged or "
            "incomplete: download or write it again."
        ) from error


def _open_container(path: Path) -> Container:
    if path.is_dir():
        return Folder(path)
    if not path.is_file():
        return Folder(path.parent, only=_shards(path))
    alone = Folder(path.parent, only=[path.name])
    if alone.start_of(alone.names[0], 4) in (b"PK\x03\x04", b"PK\x05\x06"):
        return ZipArchive(path)
    return TarArchive(alone, alone.names[0]) if is_tar(alone, alone.names[0]) else alone


def _shards(path: Path) -> list[str]:
    """The files of a range such as `train-{000..009}.tar`."""
    parts = _SHARD_RANGE.fullmatch(path.name)
    if not parts or int(parts[2]) > int(parts[3]):
        raise FerrymanError(f"{path} does not exist. Check the path.")
    names = []
    for number in range(int(parts[2]), int(parts[3]) + 1):
        names.append(f"{parts[1]}{number:0{len(parts[2])}}{parts[4]}")
        if not (shard := path.with_name(names[-1])).is_file():
            raise FerrymanError(
                f"The shard {shard} does not exist. Check the range in {path.name}."
            )
    return names
