"""Space on disk: the cache folder, and arrays that are too large to keep in memory."""

import math
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

LARGE_ARRAY = 2**28  # Bytes.


def cache_folder() -> Path:
    if chosen := os.environ.get("FERRYMAN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ferryman")


def empty_array(shape: tuple[int, ...], kind: DTypeLike) -> np.ndarray:
    """A large one lies in a file without a name, so the system can drop its pages at any time."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    if size > LARGE_ARRAY and hasattr(os, "posix_fallocate"):
        with suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=cache_folder()) as file:
                os.posix_fallocate(file.fileno(), 0, size)  # A full disk would kill the process.
                return np.asarray(np.memmap(file, kind, "r+", shape=shape))
    return np.empty(shape, kind)


def rows_of(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, in an `empty_array`."""
    if np.size(rows) * values[:1].nbytes <= LARGE_ARRAY:
        return values[rows]
    rows = np.arange(len(values))[rows]
    taken = empty_array((len(rows), *values.shape[1:]), values.dtype)
    for start in range(0, len(rows), step := 1 + LARGE_ARRAY // 16 // values[:1].nbytes):
        taken[start : start + step] = values[rows[start : start + step]]
    return taken
