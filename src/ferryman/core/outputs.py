"""Protect a user's files from being overwritten by a verb's output.

A verb claims each output before it starts work. It may replace its own earlier output, which it
recognises by content with a `Kind`, such as `json_with` or `csv_with`. Anything else needs
--overwrite, and an input is never replaced.
"""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

from ferryman.core.atomic import is_stream
from ferryman.core.errors import FerrymanError, listed

# Tests whether a file is of the kind that a verb writes. An exception counts as False.
Kind: TypeAlias = Callable[[Path], object]
_LARGEST_HEADER = 10**8  # The limit of safetensors itself.


def claim_file(
    path: Path, kind: Kind, overwrite: bool, inputs: Iterable[object] = (), flag: str = "--out"
) -> None:
    """Refuse `path` unless it is new, empty, a stream or of this `kind`, or `overwrite` is set.

    `inputs` are the verb's arguments as given. An input, or a file of another kind inside one, is
    refused even with `overwrite`.
    """
    check_writable(path, flag=flag)
    if not path.is_file():
        return
    places = list(_input_paths(inputs))
    _refuse_input(path, places, flag)
    if is_stream(path) or not path.stat().st_size or is_of_kind(path, kind):
        return
    for place in places:
        if _lies_in(path, place):
            raise FerrymanError(
                f"{path} is part of the input {place}, and would be lost. Change {flag}."
            )
    if not overwrite:
        raise FerrymanError(
            f"{path} holds something other than this command's own output, which would be lost. "
            f"Change {flag}, or pass --overwrite to replace it."
        )


def claim_folder(
    folder: Path,
    files: Mapping[str, Kind],
    overwrite: bool,
    inputs: Iterable[object] = (),
    flag: str = "--out",
    only: str = "",
) -> None:
    """Claim each of the `files` that a verb writes in `folder`. Other files are kept.

    `only` describes a folder that is read as a whole, such as "a model". Such a folder must not be
    an input, and if it is not empty, it must hold the first of `files`.
    """
    check_writable(folder, folder=True, flag=flag)
    if not folder.exists():
        return
    places = list(_input_paths(inputs))
    if only:
        _refuse_input(folder, places, flag)
    for name, kind in files.items():
        claim_file(folder / name, kind, overwrite, places, flag)
    unmarked = only and not overwrite and not (folder / next(iter(files))).exists()
    if unmarked and (others := _visible_names(folder)):
        raise FerrymanError(
            f"{folder} is not {only}, and holds other files: {listed(others, 3)}. Change {flag}, "
            "or pass --overwrite to write next to them."
        )


def check_writable(path: Path, *, folder: bool = False, flag: str = "--out") -> None:
    """Refuse a path at which no file, or with `folder` no folder, can be written."""
    if path.exists() and path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise FerrymanError(f"{path} is a {found}, but the output is a {wanted}. Change {flag}.")
    if is_stream(path) and path.exists() and not path.is_block_device():
        return
    real = Path(os.path.realpath(path))
    if is_stream(path) or real.is_symlink():
        raise FerrymanError(f"{path} leads to no file that can be written. Change {flag}.")
    nearest = next(place for place in (*[real] * folder, *real.parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FerrymanError(f"{path}: {nearest} is not a writable folder. Change {flag}.")


def refuse_to_replace_input(path: Path, inputs: Iterable[object]) -> None:
    """Refuse to delete a file or folder that is an input or contains one."""
    for place in _input_paths(inputs) if path.exists() else ():
        if _lies_in(place, path):
            raise FerrymanError(f"{place} is also an input, which would be lost. Change --out.")


def _refuse_input(path: Path, places: list[Path], flag: str) -> None:
    if any(map(path.samefile, places)):
        raise FerrymanError(f"{path} is also an input, which would be lost. Change {flag}.")


def _lies_in(path: Path, place: Path) -> bool:
    real = path.resolve()
    named = [real, *real.parents, *path.parent.resolve().joinpath(path.name).parents]
    return any(map(place.samefile, named))


def _input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """The files and folders that arguments name, also in a list, a network or hf:FOLDER."""
    texts = set()
    for given in inputs:
        for item in given if isinstance(given, list | tuple) else [given]:
            item = getattr(getattr(item, "spec", None), "what", item)
            if isinstance(item, str | os.PathLike):
                texts.add(os.fspath(item))
    texts |= {t.removeprefix("hf:").removeprefix("timm:").removeprefix("local-dir:") for t in texts}
    return map(Path, filter(os.path.exists, sorted(texts)))


def _visible_names(folder: Path) -> list[str]:
    return sorted(p.name for p in folder.iterdir() if not p.name.startswith(".") and p.exists())


def is_of_kind(path: Path, kind: Kind) -> bool:
    try:
        return path.is_file() and bool(kind(path))
    except Exception:  # A file of any other kind can fail a reader in any way.
        return False


def json_with(*keys: str) -> Kind:
    """The kind of a JSON object with these keys and a format number."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            if file.read(1) != b"{":  # Another file may be huge.
                return False
        document = json.loads(path.read_bytes())
        return isinstance(document["format"], int) and document.keys() >= set(keys)

    return test


def csv_with(headers: Collection[list[str]], untouched: Callable[[list[str]], object]) -> Kind:
    """The kind of a CSV file with one of these headers, whose rows are all `untouched`."""

    def test(path: Path) -> bool:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = next(rows := csv.reader(file))
            return header in headers and all(
                len(row) == len(header) and untouched(row) for row in rows if row
            )

    return test


def opening_with(*texts: str) -> Kind:
    """The kind of a text file that has all of these texts near its start."""

    def test(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(1_024)
        return all(text.encode() in start for text in texts)

    return test


def png_titled(title: str) -> Kind:
    """The kind of a PNG file with this `Title`."""

    def test(path: Path) -> bool:
        from PIL import Image

        with Image.open(path, formats=["PNG"]) as image:
            return image.info["Title"] == title

    return test


def beside(name: str, kind: Kind) -> Kind:
    """The kind of a file that is recognised only by its neighbour `name`, of this `kind`."""
    return lambda path: is_of_kind(path.with_name(name), kind)


def is_arrays(path: Path) -> bool:
    """Whether a safetensors file has a format number, where other programs put "pt"."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, _LARGEST_HEADER)))
    return header["__metadata__"]["format"].isdecimal()
