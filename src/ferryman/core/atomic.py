"""Writes that either finish or leave the old file as it was."""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ferryman.core.errors import FerrymanError, RunFailedError

PARTIAL_SUFFIX = ".ferryman-partial"


def check_writable(path: Path, *, folder: bool = False) -> None:
    """Refuse a bad `--out` before the work whose result it is to hold."""
    if path.exists() and path.is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise FerrymanError(f"{path} is a {found}, but the output is a {wanted}. Change --out.")
    start = path if folder else path.parent
    nearest = next(place for place in (start, *start.absolute().parents) if place.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise FerrymanError(f"{path}: {nearest} is not a writable folder. Change --out.")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, which replaces it once the block has succeeded."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunFailedError(
            f"{path} could not be written: {error.strerror or error}. Any earlier version is "
            "intact. Free some space or choose another place."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_folder(path: Path, replaces: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder that then becomes `path`. Its old files stay, but for `replaces`."""
    path = path.resolve()
    new, old = (
        path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}") for _ in "ab"
    )
    try:
        new.mkdir(parents=True)
        yield new
        if path.exists():
            path.rename(old)
        new.rename(path)
        for kept in old.iterdir() if old.exists() else ():
            if kept.name not in replaces:
                kept.rename(path / kept.name)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        if old.exists() and not path.exists():
            old.rename(path)


@contextmanager
def staged_files(path: Path) -> Iterator[Path]:
    """Yield `path`'s name in an empty folder, whose files then move out, that one last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", path.parent) as folder:
        yield Path(folder, path.name)
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
            with atomic_path(path.with_name(file.name)) as partial:
                file.replace(partial)


def refuse_to_replace_input(out: Path, *inputs: object) -> None:
    for given in inputs:
        if isinstance(given, str | os.PathLike) and out.resolve() == Path(given).resolve():
            raise FerrymanError(f"--out {out} is also an input, which would be lost. Change --out.")
