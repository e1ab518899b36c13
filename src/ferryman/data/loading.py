"""Recognise a folder, archive or file by its content, read it, and report any unused files."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from ferryman.core.addresses import Address, Place
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.warnings import collecting
from ferryman.data.archives import TarArchive, ZipArchive, is_tar
from ferryman.data.containers import Container, Folder
from ferryman.data.images import ImageSet
from ferryman.data.layouts.annotated import read_annotated
from ferryman.data.layouts.arrays import read_arrays
from ferryman.data.layouts.common import IMAGE_ENDINGS, VECTOR_ENDINGS, base_name, ending
from ferryman.data.layouts.metadata import read_metadata
from ferryman.data.layouts.parquet import read_parquet
from ferryman.data.layouts.published import (
    corruption_files,
    read_cifar,
    read_cifar_c,
    read_idx,
    read_pacs_lists,
    read_stl10,
    severities,
)
from ferryman.data.layouts.webdataset import read_webdataset
from ferryman.data.remote_folder import RemoteFolder
from ferryman.data.selection import ColumnRule, Selection, WhichColumnError
from ferryman.data.tables.label_files import read_labels

# The first that recognises the content wins, so plain folders come last.
_LAYOUTS = (
    read_metadata,
    read_parquet,
    read_stl10,
    read_cifar,
    read_cifar_c,
    read_arrays,
    read_idx,
    read_pacs_lists,
    read_webdataset,
    read_annotated,
)
_SHARD_RANGE = re.compile(r"(.*)\{(\d{1,9})\.\.(\d{1,9})\}(.*)")
# Nobody expects these to be read: documentation, and what accompanies a label file or a scene.
_DOCUMENTATION = re.compile(
    r"(read_?me|licen[cs]e|copying|copyright|citation|changelog)([-_. ].*)?|"
    r".*\.(training\.json|aux\.xml|ovr|wld|[tjp][fg]w|dbf|shx|prj|cpg|qix)",
    re.I,
)
_TABLES = ("csv", "tsv", "xlsx", "xls", "jsonl", "json", "xml", "parquet", "txt")
_MOST_TRIED, _LARGEST_TRIED = 4, 2**24
_SOURCES = ("tar", "tgz", "gz", "zip", "parquet", "npy", "npz")


def read_images(path: Place, selection: Selection) -> ImageSet:
    with _errors_naming(path):
        container = _open_container(path)
        found = (read(container, selection) for read in _LAYOUTS)
        images = next((images for images in found if images is not None), None)
    if not images:
        holding = f" It holds {listed(container.names, 3)}." if len(container.names) > 1 else ""
        raise FerrymanError(
            f"{path} holds no images in a known layout.{holding} Pass a folder or archive of "
            "images, or one of the formats in docs/data.md."
        )
    chosen = (selection.split, selection.domain)
    origin = {"path": str(path.absolute()), "split": selection.split, "domain": selection.domain}
    return replace(
        images.with_warnings(_unused_warnings(container, selection, images.ids)),
        name=selection.source,
        _stamp=lambda: f"{container.stamp()} {chosen}",
        _origin=origin,
    )


def published_corruptions(path: Place) -> dict[str, list[ImageSet]]:
    """Each corruption of a CIFAR-10-C folder or archive, by severity. Empty for other sources."""
    with _errors_naming(path):
        container = _open_container(path)
        files = corruption_files(container)
        return {name: severities(container, file) for name, file in files.items()}


@contextmanager
def _errors_naming(path: Place) -> Iterator[None]:
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # Archive and array libraries report damage through many types.
        raise FerrymanError(
            f"{path} cannot be read: {str(error) or type(error).__name__}. It may be damaged or "
            "incomplete, so download or write it again."
        ) from error


def _open_container(path: Place) -> Container:
    found = _remote_files(path) if isinstance(path, Address) else _local_files(path)
    if found.path == path or (_SHARD_RANGE.fullmatch(path.name) and found.names != [path.name]):
        return found
    if found.start_of(name := found.names[0], 4) in (b"PK\x03\x04", b"PK\x05\x06"):
        return ZipArchive(found, name)
    return TarArchive(found, name) if is_tar(found, name) else found


def _local_files(path: Path) -> Container:
    if path.is_dir():
        return Folder(path)
    if path.is_file():
        return Folder(path.parent, only=[path.name])
    return Folder(path.parent, only=[*_shards(path)])


def _remote_files(path: Address) -> Container:
    if _SHARD_RANGE.fullmatch(path.name):
        files = [(path.parent / name).file() for name in _shards(path)]
        return RemoteFolder(path.parent, filter(None, files))
    folder = RemoteFolder(path.parent, [file]) if (file := path.file()) else RemoteFolder(path)
    if not folder.names:
        raise FerrymanError(f"{path} does not exist, or is empty. Check the address.")
    return folder


def _shards(path: Place) -> Iterator[str]:
    """The files of a range such as `train-{000..009}.tar`."""
    parts = _SHARD_RANGE.fullmatch(path.name)
    if not parts or int(parts[2]) > int(parts[3]):
        raise FerrymanError(f"{path} does not exist. Check the path.")
    for number in range(int(parts[2]), int(parts[3]) + 1):
        shard = path.parent / f"{parts[1]}{number:0{len(parts[2])}}{parts[4]}"
        if not shard.is_file():
            raise FerrymanError(
                f"The shard {shard} does not exist. Check the range in {path.name}."
            )
        yield shard.name


def _unused_warnings(container: Container, selection: Selection, ids: list[str]) -> list[str]:
    """Warnings that name the files for which no layout had a use."""
    source = selection.source
    names = [
        name
        for name in container.names
        if name not in container.used and not selection.is_excluded(name)
        if ending(name) in IMAGE_ENDINGS or not _DOCUMENTATION.fullmatch(base_name(name))
    ]
    images = [name for name in names if ending(name) in IMAGE_ENDINGS]
    others = [name for name in names if ending(name) not in IMAGE_ENDINGS]
    if (
        selection.column_rule is ColumnRule.UNREAD
    ):  # Labels are not wanted, or one of these has them.
        others = [name for name in others if not _may_be_labels(name) or ending(name) == "parquet"]
    warnings = []
    if container.repeated:
        warnings.append(
            f"{source} holds {counted(len(container.repeated), 'name')} more than once, and only "
            f"the last file with each name is read: {listed(container.repeated)}. Give each file "
            "its own name."
        )
    if images:
        warnings.append(
            f"{source}: did not read {counted(len(images), 'image file')} outside the recognised "
            f"layout: {listed(images)}. To read every image, pass a folder that holds only images."
        )
    if others:
        others = _one_per_ending_first(others)
        holds_images = any(ending(name) in _SOURCES for name in others)
        warnings.append(
            f"{source}: {len(others):,} {'files are' if others[1:] else 'file is'} not used: "
            f"{listed(others, 12)}.{_how_to_read_labels(container, others, ids, selection.prefix)}"
            + " If one holds images, pass it by itself."
            * holds_images
        )
    return warnings


def _how_to_read_labels(container: Container, names: list[str], ids: list[str], prefix: str) -> str:
    """Advice on an unused label file. An option is suggested only if it was seen to work."""
    if vectors := [name for name in names if ending(name) in VECTOR_ENDINGS]:
        return f" To make a map from {vectors[0]}, pass it with --{prefix}labels."
    stems = {image.rpartition(".")[0] for image in ids}  # A file per image is not a table.
    names = [n for n in names if n.rpartition(".")[0] not in stems or ending(n) == "json"]
    for name in [name for name in names if _may_be_labels(name)][:_MOST_TRIED]:
        if container.is_remote:
            return f" If {container.describe(name)} holds labels, pass it with --{prefix}labels."
        if (path := container.local_path(name)) is None:
            return f" If one is a table of labels, unpack it and pass it with --{prefix}labels."
        for tried in (path, *[path.parent] * (ending(name) == "json")):
            with collecting(), suppress(FerrymanError):
                if container.size(name) > _LARGEST_TRIED:
                    return f" If {name} is a table of labels, pass it with --{prefix}labels."
                try:
                    read_labels(tried, ids, Selection(str(tried)), cast(Path, container.path))
                except WhichColumnError:
                    return f" To use {name}, pass it with --{prefix}labels and --label-column."
                return f" To use its labels, pass --{prefix}labels {tried}."
    return ""


def _may_be_labels(name: str) -> bool:
    return ending(name) in (*_TABLES, *VECTOR_ENDINGS) or "label" in base_name(name).lower()


def _one_per_ending_first(names: list[str]) -> list[str]:
    """The names with one of each ending first, so that many captions cannot hide one table."""
    names = sorted(names, key=lambda name: (ending(name) not in _TABLES, name.count("/")))
    firsts = {*{ending(name): name for name in reversed(names)}.values()}
    return sorted(names, key=lambda name: name not in firsts)
