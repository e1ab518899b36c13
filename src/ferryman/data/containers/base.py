"""A read-only collection of named files."""

import hashlib
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import IO


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def tidy_name(name: str) -> str | None:
    """An archive member's path in one spelling, or None for a hidden one."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    if not parts or any(map(is_hidden, parts)):
        return None
    return unicodedata.normalize("NFC", "/".join(parts))


def stamp_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            status = path.stat()
            state = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        except OSError:
            state = (-1, -1, -1)
        digest.update(ascii((str(path.absolute()), state)).encode())
    return digest.hexdigest()


class Container(ABC):
    """`names` are sorted relative paths, in composed Unicode, without hidden files."""

    path: Path
    names: list[str]

    @abstractmethod
    def open(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def size(self, name: str) -> int: ...

    def local_path(self, name: str) -> Path | None:
        """Where the file lies, unless it is inside an archive."""
        return None

    @abstractmethod
    def has(self, name: str) -> bool: ...

    def stamp(self) -> str:
        return stamp_files([self.path])

    def describe(self, name: str) -> str:
        return str(self.local_path(name) or f"{self.path}: {name}")

    def start_of(self, name: str, length: int) -> bytes:
        with self.open(name) as file:
            return file.read(length)

    def read(self, name: str) -> bytes:
        return self.start_of(name, -1)
