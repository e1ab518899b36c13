"""Random access to compressed bytes, through a nameless temporary file."""

import bz2
import gzip
import lzma
import tempfile
from typing import IO, Any

import numpy as np

from ferryman.data.cache import cache_folder
from ferryman.data.containers.base import Container
from ferryman.data.limits import check_expansion

_OPENERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, unless it is compressed."""
    opener = _OPENERS.get(file.read(3))
    file.seek(0)
    return opener(file) if opener else file


def plain_start(container: Container, name: str, length: int) -> bytes:
    with container.open(name) as file:
        return decompressed(file).read(length)


def mapped_bytes(container: Container, name: str) -> np.ndarray:
    """A file's plain content as a read-only `uint8` array that takes no memory of its own."""
    with container.open(name) as file:
        plain = decompressed(file)
        if plain is file and container.local_path(name):
            return _mapped(file, container.size(name))
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=cache_folder()) as copy:
            while block := plain.read(2**22):
                copy.write(block)
                check_expansion(container.describe(name), copy.tell(), container.size(name))
            copy.flush()
            return _mapped(copy, copy.tell())


def _mapped(file: IO[bytes], size: int) -> np.ndarray:
    return np.asarray(np.memmap(file, np.uint8, "r")) if size else np.empty(0, np.uint8)
