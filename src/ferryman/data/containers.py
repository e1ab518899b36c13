"""One interface to folders and archives, so that every layout can be read from either."""

import hashlib
import io
import os
import platform
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import IO, Any, TypeVar

from ferryman.core.addresses import Place
from ferryman.core.errors import FerrymanError
from ferryman.data.limits import BYTES_PER_IMAGE_FILE

T = TypeVar("T")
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

    path: Place
    is_remote = False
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

    @abstractmethod
    def version(self, name: str) -> str:
        """A text that changes when this file does."""

    @abstractmethod
    def stamp(self) -> str:
        """A text that changes when any of the files does."""

    def describe(self, name: str) -> str:
        """The name of a file for a message."""
        return str(self.local_path(name) or f"{self.path}: {name}")

    def start_of(self, name: str, length: int) -> bytes:
        with self.open(name) as file:
            return file.read(length)

    def read(self, name: str) -> bytes:
        return self.start_of(name, -1)

    def image(self, name: str) -> bytes | Path:
        """The path of an image file, or else its bytes."""
        if path := self.local_path(name):
            return path
        if self.size(name) > BYTES_PER_IMAGE_FILE:
            raise ValueError(f"it is over the limit of {BYTES_PER_IMAGE_FILE:,} bytes")
        return self.read(name)

    def each(self, look: Callable[[str], T], names: Iterable[str]) -> list[T]:
        """What `look` finds in each file. Remote files are looked at together."""
        return [*map(look, names)]


class Folder(Container):
    """Every file below `path`, or just those in `only`. Unlisted files can still be opened."""

    path: Path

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

    def __getstate__(self) -> tuple[Path, dict[str, str]]:
        """Without the list of files, which a process that reads given files does not need."""
        return self.path.absolute(), self._spelling_on_disk

    def __setstate__(self, state: tuple[Path, dict[str, str]]) -> None:
        (self.path, self._spelling_on_disk), self.names = state, []
        if not self.path.is_dir():
            raise FerrymanError(
                f"{self.path} does not exist on the machine {platform.node()}. Keep the images in "
                "object storage, or in a folder that all machines share."
            )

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

    def version(self, name: str) -> str:
        try:
            status = self.local_path(name).stat()
        except OSError:
            return ""
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def stamp(self) -> str:
        digest = hashlib.sha256(ascii(self.path.absolute()).encode())
        for name in self.names:
            digest.update(ascii((name, self.version(name))).encode())
        return digest.hexdigest()


class RangeFile(io.RawIOBase):
    """A file of `size` bytes, of which `between` gives those from a start to an end."""

    def __init__(self, between: Callable[[int, int], bytes], size: int) -> None:
        self._between, self._size, self._position = between, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._size)[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(self._size, start + size)
        piece = self._between(start, end) if start < end else b""
        self._position += len(piece)
        return piece

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        piece = self.read(len(buffer))
        buffer[: len(piece)] = piece
        return len(piece)


def reopened(reader: Callable[[Container, str], T], holder: Container, name: str) -> T:
    """An archive or a table in a process that it was sent to, which keeps the last few open."""
    if not (slot := _slot(holder.describe(name), holder.version(name))):
        slot.append(reader(holder, name))
    return slot[0]


@lru_cache(2)
def _slot(*key: str) -> list[Any]:
    return []


def tidy_name(name: str) -> str | None:
    """An archive member's path in one spelling, or None for a system file."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or any(map(_is_system_file, parts)):
        return None
    return unicodedata.normalize("NFC", "/".join(parts))


def _is_system_file(name: str) -> bool:
    """Whether one part of a path is a hidden or system file, or such a folder."""
    return bool(_SYSTEM_FILE.fullmatch(name))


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
