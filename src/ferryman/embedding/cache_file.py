"""The embedding cache: one SQLite file of bounded size, which any number of commands share."""

import os
import sqlite3
import threading
import time
import weakref
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.names import readable
from ferryman.core.scratch import cache_folder
from ferryman.core.warnings import warn

NETWORK, WHITENING = "int8 network", "refinement"  # The kinds of row that are not an image's.
_DEFAULT_MEGABYTES = 2048
_SECONDS_TO_WAIT = 20
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# Rows are dated and dropped by the batch, so that a reader need not rewrite each one.
_SCHEMA = """
PRAGMA page_size = 32768;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY, used REAL, n INTEGER, bytes INTEGER,
    kind TEXT, network TEXT, image_size INTEGER, layout TEXT, seconds REAL
);
CREATE TABLE IF NOT EXISTS rows (
    key BLOB UNIQUE, batch INTEGER, checksum INTEGER, note TEXT, content BLOB
);
CREATE INDEX IF NOT EXISTS by_batch ON rows (batch);
"""


@dataclass(frozen=True)
class Batch:
    """What is common to rows that are stored together. `seconds` is the time taken per row."""

    kind: str
    network: str
    image_size: int | None
    layout: str = ""
    seconds: float = 0.0


@dataclass(frozen=True)
class Row:
    content: bytes
    layout: str
    seconds: float


def cache_path() -> Path:
    return cache_folder() / "embeddings-1.sqlite"


def cache_limit() -> int:
    """Return the size limit in bytes. A limit of 0 turns the cache off."""
    setting = os.environ.get("FERRYMAN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise FerrymanError(f"FERRYMAN_CACHE_MB is {setting!r}. Set it to a whole number.")
    return int(setting) * 2**20


class CacheFile:
    """The open cache. It never fails a command: after an error it warns and stays empty."""

    def __init__(self) -> None:
        self.path = cache_path()
        self._limit, self._began, self._lock = cache_limit(), time.time(), threading.Lock()
        self._full, self._broken, self._connection = False, False, sqlite3.connect(":memory:")
        with self._guarded():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection.close()
            self._connection = sqlite3.connect(self.path, _SECONDS_TO_WAIT, check_same_thread=False)
            weakref.finalize(self, self._connection.close)
            if not self._connection.execute("PRAGMA index_info(by_batch)").fetchall():
                self._connection.executescript(_SCHEMA)

    def note(self, key: bytes) -> str | None:
        """Return the note that was stored with a row, or None if there is no such row."""
        found = self._read("SELECT note FROM rows WHERE key = ?", [key])
        return found[0][0] if found else None

    def touch(self, keys: Sequence[bytes]) -> set[bytes]:
        """Return the keys that are present, and mark them as used so that they are not evicted."""
        found = dict(self._among("SELECT key, batch FROM rows", keys))
        with self._guarded(), self._connection as connection:
            dated = [(time.time(), batch) for batch in set(found.values())]
            connection.executemany("UPDATE batches SET used = ? WHERE id = ?", dated)
        return set(found)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, Row]:
        columns = "key, checksum, content, layout, seconds"
        found = self._among(f"SELECT {columns} FROM rows JOIN batches ON batch = id", keys)
        return {key: Row(*row) for key, check, *row in found if check == _checksum(key, *row[:2])}

    def put(self, batch: Batch, rows: Sequence[tuple[bytes, str, bytes]]) -> None:
        """Store rows, each of which is a key, a note and the content."""
        if self._full or self._broken or not rows:
            return
        described = batch.kind, readable(batch.network), batch.image_size, batch.layout
        with self._guarded(), self._connection as connection:
            sizes = len(rows), sum(len(content) for *_, content in rows)
            number = connection.execute(
                "INSERT INTO batches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                (time.time(), *sizes, *described, batch.seconds),
            ).lastrowid
            connection.executemany(
                "INSERT OR REPLACE INTO rows VALUES (?, ?, ?, ?, ?)",
                ((k, number, _checksum(k, c, batch.layout), note, c) for k, note, c in rows),
            )
            if not self._make_room():
                connection.rollback()
                self._full = True
                warn(
                    f"The cache is full at {self._limit / 2**20:,.0f} MB, so some of this work "
                    "will be done again next time. Raise FERRYMAN_CACHE_MB to keep all of it."
                )

    def contents(self) -> list[tuple[str, str, int | None, int, int]]:
        """Return the kind, network, image size, rows and bytes of each group of rows."""
        return self._read(
            "SELECT kind, network, image_size, count(*), sum(bytes / n) "
            "FROM rows JOIN batches ON batch = id GROUP BY 1, 2, 3"
        )

    def clear(self) -> bool:
        with self._guarded(), self._connection as connection:
            connection.execute("DELETE FROM rows")
            connection.execute("DELETE FROM batches")
        return not self._broken

    def _make_room(self) -> bool:
        """Evict the least recently used batches, but none that this command has used.

        A set that is larger than the cache would otherwise push out its own start every time.
        """
        run = self._connection.execute
        size = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        while run(size).fetchone()[0] > self._limit:
            older = "SELECT id FROM batches WHERE used NOT BETWEEN ? AND ? ORDER BY used LIMIT 1"
            if not (oldest := run(older, (self._began, time.time())).fetchone()):
                return False
            run("DELETE FROM rows WHERE batch = ?", oldest)
            run("DELETE FROM batches WHERE id = ?", oldest)
        return True

    def _among(self, query: str, keys: Sequence[bytes]) -> Iterator[tuple]:
        for start in range(0, len(keys), 512):
            some = keys[start : start + 512]
            yield from self._read(f"{query} WHERE key IN ({','.join('?' * len(some))})", some)

    def _read(self, query: str, values: Sequence[object] = ()) -> list[tuple]:
        with self._guarded():
            return [] if self._broken else self._connection.execute(query, values).fetchall()
        return []

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError, OverflowError) as error:
                if not self._broken:
                    self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self._broken, remedy = True, "Set FERRYMAN_CACHE to another folder, or pass --no-cache."
        self._connection.close()
        if getattr(error, "sqlite_errorcode", 0) % 256 in _DAMAGED:
            with suppress(OSError):
                self.path.unlink()
                remedy = "It was removed, and will be rebuilt."
        warn(f"The cache {self.path} cannot be used ({cause_of(error)}). {remedy}")


def _checksum(key: bytes, content: bytes, layout: str) -> int:
    return zlib.crc32(content, zlib.crc32(key + layout.encode()))
