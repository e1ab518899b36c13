"""Outputs that can be written to but never replaced: pipes, devices and open descriptors."""

import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ferryman.core.errors import RunFailedError
from ferryman.core.locks import held
from ferryman.core.switching import NEW, settle, switch

_MOST_LINKS = 40
PARTIAL_SUFFIX = ".ferryman-partial"
_STAGE_SUFFIX, _LOCK = f".stage{PARTIAL_SUFFIX}", "lock"


def is_stream(path: Path) -> bool:
    if _descriptor(path) is not None:
        return not path.is_dir()
    return path.exists() and not (path.is_file() or path.is_dir())


def pour(file: Path, stream: Path) -> None:
    """A descriptor is used as it is, since opening its file again would undo a shell's >>."""
    number = _descriptor(stream)
    with (
        file.open("rb") as source,
        stream.open("wb") if number is None else open(number, "wb", closefd=False) as sink,
    ):
        shutil.copyfileobj(source, sink)


def _descriptor(path: Path) -> int | None:
    """The N of /dev/fd/N, if that is what `path` is or links to, as /dev/stdout does."""
    descriptors = os.path.realpath("/dev/fd")
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and os.path.realpath(path.parent) == descriptors:
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


@contextmanager
def stage_in(folder: Path) -> Iterator[Path]:
    """Yield a private folder that is removed afterwards, and clear those of killed writes."""
    folder.mkdir(parents=True, exist_ok=True)
    clear_stages(folder)
    while True:
        stage = folder / f".{secrets.token_hex(6)}{_STAGE_SUFFIX}"
        stage.mkdir(0o700)
        with held(stage / _LOCK) as won:
            if won is False or not stage.exists():  # Another write took it for a leftover.
                continue
            try:
                yield stage
            finally:
                _remove(stage)
        with suppress(OSError):  # Windows and NFS keep an open file's folder.
            stage.rmdir()
        return


def clear_stages(folder: Path) -> None:
    for name in _partial_names(folder):
        if name.endswith(_STAGE_SUFFIX):
            with suppress(OSError), held(folder / name / _LOCK) as won:
                if won:
                    _remove(folder / name)


def unstaged_leftovers(path: Path) -> list[Path]:
    """What earlier releases left beside `path`: half a file, or a folder that was moved aside."""
    theirs = re.compile(re.escape(f".{path.name}.") + "[0-9a-f]+" + re.escape(PARTIAL_SUFFIX))
    return [path.with_name(name) for name in _partial_names(path.parent) if theirs.fullmatch(name)]


def _partial_names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(PARTIAL_SUFFIX)]  # noqa: PTH208
    except OSError:
        return []


def _remove(stage: Path) -> None:
    settle(stage)
    shutil.rmtree(stage, ignore_errors=True)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield `path`'s name in an empty folder. It replaces `path` once the block has succeeded.

    Other files that the block puts there go beside `path` first, unless that is a stream.
    """
    stream, real = is_stream(path), Path(os.path.realpath(path))
    with (
        _explained(path),
        stage_in(Path(tempfile.gettempdir()) if stream else real.parent) as stage,
    ):
        (stage / NEW).mkdir()
        yield (partial := stage / NEW / path.name)
        if stream:
            pour(partial, path)
            return
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        for other in set(partial.parent.iterdir()) - {partial}:
            with atomic_path(path.with_name(other.name)) as beside:
                shutil.move(other, beside)
        _keep_permissions(real, partial)
        partial.replace(real)
    for leftover in unstaged_leftovers(real):
        with suppress(OSError):
            leftover.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_folder(path: Path, replaces: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder whose files all appear in `path` at once, as those of `replaces` go."""
    real = Path(os.path.realpath(path))
    clear_stages(real.parent)  # Where a first write of this folder was prepared.
    with _explained(path), stage_in(real if real.is_dir() else real.parent) as stage:
        (new := stage / NEW).mkdir()
        yield new
        if not real.exists():
            with suppress(OSError):  # Another process may just have made it.
                new.rename(real)
        if new.exists():
            _move_in(new, real, replaces)
    for leftover in unstaged_leftovers(real):
        with suppress(OSError):
            _rescue(leftover, real, replaces)


def _move_in(new: Path, folder: Path, replaces: Collection[str]) -> None:
    with held(folder / f".lock{PARTIAL_SUFFIX}", wait=True), ExitStack() as linked:
        clear_stages(folder)
        names = {*replaces, *(file.name for file in new.iterdir())}
        for file in list(new.iterdir()):
            place = folder / file.name
            if file.is_file() and (place.is_symlink() or is_stream(place)):
                shutil.move(file, linked.enter_context(atomic_path(place)))
                names.remove(file.name)
            else:
                _keep_permissions(place, file)
        with stage_in(folder) as stage:
            stage.chmod(0o755)  # For a moment, the folder's readers come through it.
            new.rename(stage / NEW)
            switch(stage, sorted(names))


def _rescue(moved_aside: Path, folder: Path, replaces: Collection[str]) -> None:
    """The user's own files return. If one of their names has been taken since, it stays aside."""
    for entry in list(moved_aside.iterdir()):
        if entry.name in replaces or entry.name.endswith(PARTIAL_SUFFIX):
            (shutil.rmtree if entry.is_dir() else os.unlink)(entry)
        elif not os.path.lexists(folder / entry.name):
            entry.rename(folder / entry.name)
    moved_aside.rmdir()


def _keep_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):
        status = old.stat()
        for owner in (status.st_uid, -1):  # Only root may give a file away.
            with suppress(OSError, AttributeError):
                os.chown(new, owner, status.st_gid)
        shutil.copymode(old, new)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    """A failure names the output, and not the hidden file that it happened to."""
    try:
        yield
    except (OSError, RunFailedError) as failure:
        error = failure if isinstance(failure, OSError) else failure.__cause__
        if not isinstance(error, OSError):
            raise
        remedy = "Any earlier version is intact. Free some space or choose another place."
        if is_stream(path):
            remedy = "Check what it leads to, or choose a file."
        raise RunFailedError(
            f"{path} could not be written: {error.strerror or error}. {remedy}"
        ) from error
