"""Zip and tar files as containers, and random access to compressed files."""

import bz2
import gzip
import io
import lzma
import os
import posixpath
import tarfile
import tempfile
import zipfile
from collections import Counter
from typing import IO, Any

import numpy as np

from ferryman.core.addresses import place_of
from ferryman.core.errors import FerrymanError
from ferryman.core.scratch import cache_folder
from ferryman.data.containers import Container, RangeFile, reopened, tidy_name
from ferryman.data.limits import check_expansion

_BLOCK = 512
_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}


class Archive(Container):
    """The files inside the file `name` of another container."""

    def __init__(self, holder: Container, name: str) -> None:
        self._holder, self._name, self.path = holder, name, place_of(holder.describe(name))
        self._version = holder.version(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return reopened, (type(self), self._holder, self._name)

    def version(self, name: str) -> str:
        return self._version

    def stamp(self) -> str:
        return f"{self.path.absolute()} {self._holder.version(self._name)}"


class ZipArchive(Archive):
    """A zip file, read in place."""

    def __init__(self, holder: Container, name: str) -> None:
        super().__init__(holder, name)
        self._archive = _open_zip(holder, name)
        self._process = os.getpid()
        members = [member for member in self._archive.infolist() if not member.is_dir()]
        check_expansion(self.path, sum(member.file_size for member in members), holder.size(name))
        named = [(tidy, member) for member in members if (tidy := tidy_name(member.filename))]
        self._members = dict(named)
        self.repeated = [name for name, n in Counter(name for name, _ in named).items() if n > 1]
        self.names = sorted(self._members)

    def open(self, name: str) -> IO[bytes]:
        if self._process != os.getpid():  # A forked worker must not share the file position.
            self._archive, self._process = _open_zip(self._holder, self._name), os.getpid()
        return self._archive.open(self._members[name])

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def has(self, name: str) -> bool:
        return name in self._members


class TarArchive(Archive):
    """A tar file. A plain one is read in place, a compressed one through a temporary copy."""

    def __init__(self, holder: Container, name: str) -> None:
        super().__init__(holder, name)
        self._bytes = mapped_bytes(holder, name)
        self._spans: dict[str, tuple[int, int]] = {}
        try:
            self._index()
        except tarfile.TarError as error:
            raise FerrymanError(
                f"{self.path} is a damaged or incomplete tar file ({error}). Download it again."
            ) from error
        self.names = sorted(self._spans)

    def _index(self) -> None:
        links, repeated = {}, set()
        with tarfile.open(fileobj=_array_file(self._bytes), mode="r:") as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # They would fill memory.
                if member.size < 0 or member.issparse():
                    raise tarfile.ReadError(f"{member.name} is sparse or has no valid size")
                if not (name := tidy_name(member.name)):
                    continue
                if name in self._spans:
                    repeated.add(name)
                if member.isfile():
                    self._spans[name] = member.offset_data, member.size
                elif member.issym() or member.islnk():
                    start = posixpath.dirname(name) if member.issym() else ""
                    links[name] = tidy_name(
                        posixpath.normpath(posixpath.join(start, member.linkname))
                    )
            # tarfile takes a damaged or missing header for the end of the archive.
            if self._bytes[archive.offset : archive.offset + _BLOCK].tobytes() != bytes(_BLOCK):
                raise tarfile.ReadError("it ends too early")
        for name, goal in links.items():  # One that leads outside shows up as an empty file.
            self._spans[name] = self._spans.get(goal or "", (0, 0))
        self.repeated = sorted(repeated)

    def open(self, name: str) -> IO[bytes]:
        start, size = self._spans[name]
        return io.BufferedReader(_array_file(self._bytes[start : start + size]))

    def size(self, name: str) -> int:
        return self._spans[name][1]

    def has(self, name: str) -> bool:
        return name in self._spans


def is_tar(container: Container, name: str) -> bool:
    return plain_start(container, name, _BLOCK)[257:262] == b"ustar" or name.lower().endswith(
        ".tar"
    )


def plain_start(container: Container, name: str, length: int) -> bytes:
    """The first bytes of a file, after decompression."""
    with container.open(name) as file:
        return _decompressed(file).read(length)


def mapped_bytes(container: Container, name: str) -> np.ndarray:
    """A file's decompressed content as a read-only, memory-mapped `uint8` array."""
    with container.open(name) as file:
        plain = _decompressed(file)
        if plain is file and container.local_path(name):
            return _mapped(file, container.size(name))
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as copy:
            while block := plain.read(2**22):
                copy.write(block)
                check_expansion(container.describe(name), copy.tell(), container.size(name))
            copy.flush()
            return _mapped(copy, copy.tell())


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    """A reader of the decompressed content, or the file itself if it is not compressed."""
    opener = _OPENERS.get(file.read(3))
    file.seek(0)
    return opener(file) if opener else file


def _mapped(file: IO[bytes], size: int) -> np.ndarray:
    return np.asarray(np.memmap(file, np.uint8, "r")) if size else np.empty(0, np.uint8)


def _open_zip(holder: Container, name: str) -> zipfile.ZipFile:
    path = holder.local_path(name) or holder.open(name)
    try:  # macOS and Linux write UTF-8 names without saying so.
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _array_file(content: np.ndarray) -> RangeFile:
    """An array of bytes as a file, without a copy."""
    return RangeFile(lambda start, end: content[start:end].tobytes(), len(content))
