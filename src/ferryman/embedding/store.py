"""Collect embeddings while they are computed, in memory or in files that allow resuming."""

import hashlib
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ferryman.core.atomic import is_stream, write_json
from ferryman.core.errors import FerrymanError, RunFailedError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.locks import held
from ferryman.core.warnings import warn

_SECONDS_BETWEEN_SAVES = 5


class MemoryStore:
    """Arrays of `n` rows, of which the first `done` are filled."""

    def __init__(self, n: int) -> None:
        self.n, self.done = n, 0
        self.arrays: dict[str, np.ndarray] = {}

    def add(self, batch: dict[str, np.ndarray]) -> None:
        for key, values in batch.items():
            if key not in self.arrays:
                self.arrays[key] = self._allocate(key, (self.n, *values.shape[1:]), values.dtype)
            self.arrays[key][self.done : self.done + len(values)] = values
        self.done += len(values)

    def filled(self, batches: Iterable[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
        try:
            for batch in batches:
                self.add(batch)
        finally:
            self.save()
        return self.arrays

    def save(self) -> None:
        """Write the rows so far to disk, if this store has files."""

    def _allocate(self, key: str, shape: tuple[int, ...], kind: np.dtype) -> np.ndarray:
        return np.empty(shape, kind)


class DiskStore(MemoryStore):
    """Arrays in mapped files. It resumes an interrupted attempt that had the same `job`."""

    def __init__(self, n: int, folder: Path, job: str) -> None:
        super().__init__(n)
        self._folder, self._job, self._saved_at = folder, job, time.monotonic()
        with suppress(FerrymanError, OSError, ValueError, KeyError, EOFError):
            note = read_versioned_json(folder / "progress.json")
            if note["job"] == job:
                self.arrays = {key: np.load(folder / f"{key}.npy", "r+") for key in note["arrays"]}
                self.done = note["done"]
        if self.done:
            warn(f"Resumed an interrupted attempt at image {self.done:,}.")
        else:
            self.remove()

    def add(self, batch: dict[str, np.ndarray]) -> None:
        super().add(batch)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        if self.done:
            for values in self.arrays.values():
                values.flush()  # type: ignore[attr-defined]
            note = {"format": FORMAT, "job": self._job, "done": self.done, "arrays": [*self.arrays]}
            write_json(self._folder / "progress.json", note)
        self._saved_at = time.monotonic()

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _allocate(self, key: str, shape: tuple[int, ...], kind: np.dtype) -> np.ndarray:
        self._folder.mkdir(parents=True, exist_ok=True)
        # A disk that fills up under a mapped file kills the process, so look first.
        needed = 2 * int(np.prod(shape)) * kind.itemsize
        if shutil.disk_usage(self._folder).free < needed:
            raise RunFailedError(
                f"{self._folder.parent} needs {needed / 1e6:,.0f} MB of free space for the "
                "embeddings. Free some space, or change --out."
            )
        return np.lib.format.open_memmap(self._folder / f"{key}.npy", "w+", kind, shape)


@contextmanager
def store_beside(out: Path, rank: int, n: int, job: str) -> Iterator[MemoryStore]:
    """Yield a store beside `out`, which is removed once the block succeeds.

    It is in memory if `out` is a stream, or if another process is writing the same file.
    """
    if is_stream(out):
        yield MemoryStore(n)
        return
    out = out.resolve()
    folder = out.with_name(f".{out.name}.ferryman-progress-{rank}")
    with held(folder.with_name(f"{folder.name}.lock")) as won:
        if won is False:
            yield MemoryStore(n)
            return
        yield (store := DiskStore(n, folder, job))
        store.remove()


def job_of(content: str | None, *settings: object) -> str:
    """Return a job's digest. Without a fingerprint of the `content`, it never matches again."""
    digest = hashlib.sha256()
    for part in (content or secrets.token_hex(), *settings):
        digest.update(ascii(part).encode())
    return digest.hexdigest()
