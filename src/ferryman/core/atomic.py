"""Write files and folders so that a reader sees the old version or the new one, never a part.

Everything is first written to a stage, which is a hidden folder next to its destination, and then
renamed into place. A stage is locked while it is in use, so the next write can tell which stages a
killed process left behind. Streams (pipes, devices and open descriptors) cannot be replaced, so the
finished file is copied into them.
"""

import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from ferryman.core.errors import RunFailedError
from ferryman.core.locks import held

_MOST_LINKS = 40
PARTIAL_SUFFIX = ".ferryman-partial"
_STAGE_SUFFIX, _LOCK = f".stage{PARTIAL_SUFFIX}", "lock"
_NEW, _OLD, _CURRENT = "new", "old", "shown"


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode("utf-8", "backslashreplace"))


def write_json(path: Path, document: Any) -> None:
    write_text(path, json.dumps(document, indent=2, allow_nan=False) + "\n")


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose file replaces `path` once the block has succeeded.

    Other files that the block writes next to it are moved next to `path` first, unless `path` is a
    stream.
    """
    stream, real = is_stream(path), Path(os.path.realpath(path))
    with (
        _errors_naming(path),
        _stage_in(Path(tempfile.gettempdir()) if stream else real.parent) as stage,
    ):
        (stage / _NEW).mkdir()
        yield (partial := stage / _NEW / path.name)
        if stream:
            _copy_to_stream(partial, path)
            return
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        for other in set(partial.parent.iterdir()) - {partial}:
            with atomic_path(path.with_name(other.name)) as beside:
                shutil.move(other, beside)
        _keep_permissions(real, partial)
        partial.replace(real)


@contextmanager
def atomic_folder(path: Path, replaces: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder, whose files all appear in `path` at once after the block.

    Files named in `replaces` are removed in the same step. Other files in `path` are kept.
    """
    real = Path(os.path.realpath(path))
    clear_stages(real.parent)  # Where a first write of this folder was prepared.
    with _errors_naming(path), _stage_in(real if real.is_dir() else real.parent) as stage:
        (new := stage / _NEW).mkdir()
        yield new
        if not real.exists():
            with suppress(OSError):  # Another process may just have made it.
                new.rename(real)
        if new.exists():
            _move_in(new, real, replaces)


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Report a failure under the name of the output, and not of the hidden file."""
    try:
        yield
    except (OSError, RunFailedError) as failure:
        error = failure if isinstance(failure, OSError) else failure.__cause__
        if not isinstance(error, OSError):
            raise
        remedy = "Any earlier version is intact. Free some space or choose another location."
        if is_stream(path):
            remedy = "Check where it leads, or choose a regular file."
        raise RunFailedError(
            f"{path} could not be written: {error.strerror or error}. {remedy}"
        ) from error


def _keep_permissions(old: Path, new: Path) -> None:
    with suppress(OSError):
        status = old.stat()
        for owner in (status.st_uid, -1):  # Only root may give a file away.
            with suppress(OSError, AttributeError):
                os.chown(new, owner, status.st_gid)
        shutil.copymode(old, new)


@contextmanager
def _stage_in(folder: Path) -> Iterator[Path]:
    """Yield a new, locked stage in `folder`, and remove it afterwards."""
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
    """Remove the stages that killed writes left in `folder`. Those in use are kept."""
    try:
        names = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return
    for name in names:
        if name.endswith(_STAGE_SUFFIX):
            with suppress(OSError), held(folder / name / _LOCK) as won:
                if won:
                    _remove(folder / name)


def _remove(stage: Path) -> None:
    _finish_switch(stage)
    shutil.rmtree(stage, ignore_errors=True)


def _move_in(new: Path, folder: Path, replaces: Collection[str]) -> None:
    """Move the files of `new` into an existing folder. Links in it are written through."""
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
        with _stage_in(folder) as stage:
            stage.chmod(0o755)  # For a moment, the folder's readers come through it.
            new.rename(stage / _NEW)
            _switch_files(stage, sorted(names))


def _switch_files(stage: Path, names: Iterable[str]) -> None:
    """Change several files of a folder in one step. `_finish_switch` must always follow.

    The stage holds the folders `new` and `old`, and a link to the current one. Each file first
    becomes a link through that link, so that redirecting it changes them all. Those of `names` that
    `new` lacks disappear.
    """
    (stage / _OLD).mkdir()
    try:
        _point_link(stage, stage / _CURRENT, _OLD)
    except OSError:  # Without links the files are away for a moment, but still never mixed.
        for name in names:
            if os.path.lexists(stage.parent / name):
                (stage.parent / name).rename(stage / _OLD / name)
        (stage / _NEW).rename(stage / _CURRENT)
        return
    for name in names:
        if os.path.lexists(place := stage.parent / name):
            try:
                os.link(place, stage / _OLD / name, follow_symlinks=False)
            except OSError:  # A folder can have no second name.
                place.rename(stage / _OLD / name)
        _point_link(stage, place, Path(stage.name, _CURRENT, name))
    _point_link(stage, stage / _CURRENT, _NEW)


def _finish_switch(stage: Path) -> None:
    """Turn the links of a switch back into plain files. It can be repeated after a kill."""
    if not (stage / _OLD).is_dir():
        return
    source = stage / (_CURRENT if (stage / _CURRENT).exists() else _OLD)
    links = [
        place
        for place in stage.parent.iterdir()
        if place.is_symlink() and place.readlink() == Path(stage.name, _CURRENT, place.name)
    ]
    for link in links:
        if (source / link.name).is_file():
            (source / link.name).replace(link)
        else:
            link.unlink()
    for entry in list(source.iterdir()):
        if not os.path.lexists(stage.parent / entry.name):
            entry.rename(stage.parent / entry.name)
    shutil.rmtree(stage / _OLD)


def _point_link(stage: Path, link: Path, target: Path | str) -> None:
    if os.name != "posix":
        raise OSError("links cannot be replaced in one step")
    (stage / "link").symlink_to(target)
    (stage / "link").replace(link)


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe, a device or an open descriptor, which cannot be replaced."""
    if _descriptor(path) is not None:
        return not path.is_dir()
    return path.exists() and not (path.is_file() or path.is_dir())


def _copy_to_stream(file: Path, stream: Path) -> None:
    """Copy a file into a stream. Opening a descriptor's file again would undo a shell's >>."""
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
