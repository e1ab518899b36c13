"""One interface to folders and archives, so that every layout can be read from either."""

import hashlib
import os
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import IO

from ferryman.core.errors import FerrymanError

# What operating systems, storage devices and viewers leave among a user's files.
_SYSTEM_FILE = re.compile(
    r"""
    \..* | .*~ | ~\$.*                                           # hidden; backups; Office's locks
    | __macosx | icon\r | network\ trash\ folder | temporary\ items | thevolumesettingsfolder
    | (eh)?thumbs(_vista)?\.db.* | (thumb|icon)cache_.*\.db | desktop\.ini | .*.zone\.identifier
    | albumart(small|_\{.*)\.jpg | system\ volume\ information | found\.\d{3} | (?-i:RECYCLER)
    | lost\+found | lost\.dir | __pycache__ | paxheaders?(\.\d+)?
    | [@#$~_]+(recycled?([._\ ]?bin)?|trash(box)?|thumb(nail)?s?|(recently-)?snapshots?)  # NAS
    | @(eadir|tmp|transcode|sharebin|syno.*) | .*@syno(eastream|resource) | syno(photo|file)_thumb.*
    | .*\.thm | zbthumbnail\.info | pspbrwse\.jbf | picasa\.ini | _vti_cnf | .*\.lrdata  # viewers
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class Container(ABC):
    """A read-only collection of named files.

    `names` are sorted relative paths in composed Unicode, without hidden or system files.
    """

    path: Path
    names: list[str]
    repeated: Sequence[str] = ()  # Names that several members of an archive have.

    @cached_property
    def used(self) -> set[str]:
        """The files that a layout has accounted for. The others are named in a warning."""
        return set()

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    def local_path(self, name: str) -> Path | None:
        """The file's path on disk, or None if it is inside an archive."""
        return None

    @abstractmethod
    def has(self, name: str) -> bool: ...

    def stamp(self) -> str:
        """A text that changes when any of the files does."""
        return _stamp_files([self.path])

    def describe(self, name: str) -> str:
        """The name of a file for a message."""
        return str(self.local_path(name) or f"{self.path}: {name}")

    def start_of(self, name: str, length: int) -> bytes:
        with self.open(name) as file:
            return file.read(length)

    def read(self, name: str) -> bytes:
        return self.start_of(name, -1)


class Folder(Container):
    """Every file below `path`, or just those in `only`. Unlisted files can still be opened."""

    def __init__(self, path: Path, only: list[str] | None = None) -> None:
        self.path = path
        self.names = []
        self._spelling_on_disk = {}
        for name in only or _walk(path, "", frozenset()):
            composed = unicodedata.normalize("NFC", _as_utf8(name))
            if composed != name and not self._is_another_file(name, composed):
                self._spelling_on_disk[composed] = name
                name = composed
            self.names.append(name)
        self.names.sort()

    def _is_another_file(self, name: str, composed: str) -> bool:
        twin = self.path / composed
        return twin.exists() and not twin.samefile(self.path / name)

    def local_path(self, name: str) -> Path:
        return self.path / self._spelling_on_disk.get(name, name)

    def open(self, name: str) -> IO[bytes]:
        return self.local_path(name).open("rb")

    def size(self, name: str) -> int:
        return self.local_path(name).stat().st_size

    def has(self, name: str) -> bool:
        return self.local_path(name).is_file()

    def stamp(self) -> str:
        return _stamp_files(map(self.local_path, self.names))


def tidy_name(name: str) -> str | None:
    """An archive member's path in one spelling, or None for a system file."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or any(map(_is_system_file, parts)):
        return None
    return unicodedata.normalize("NFC", "/".join(parts))


def _is_system_file(name: str) -> bool:
    """Whether one part of a path is a hidden or system file, or such a folder."""
    return bool(_SYSTEM_FILE.fullmatch(name))


def _stamp_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = path.stat()
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:
            state = (-1, -1, -1)
        digest.update(ascii((str(path.absolute()), state)).encode())
    return digest.hexdigest()


def _as_utf8(name: str) -> str:
    """The name decoded as UTF-8, which an ASCII locale does not do."""
    return name.encode("utf-8", "surrogateescape").decode("utf-8", "surrogateescape")


def _walk(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
    """Every file below a folder. Links are followed, except those that lead back up."""
    real = folder.resolve()
    if any(ancestor.is_relative_to(real) for ancestor in ancestors):
        return
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if _is_system_file(entry.name):
                    continue
                if entry.is_symlink() and not Path(entry.path).exists():
                    yield prefix + entry.name  # A broken link is reported when it is read.
                elif entry.is_dir():
                    yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})
                elif entry.is_file():
                    yield prefix + entry.name
    except OSError as error:
        raise FerrymanError(
            f"{folder} cannot be listed: {error.strerror}. Check its permissions."
        ) from error
