"""A monitor's batches, in SQLite. A change is one transaction, so it is whole or absent."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from ferryman.core.array_files import array_bytes
from ferryman.core.errors import FerrymanError, RunFailedError
from ferryman.core.formats import FORMAT, check_format
from ferryman.core.results import plain
from ferryman.monitoring.alarm import Labels, State
from ferryman.monitoring.batch import Batch
from ferryman.monitoring.correction import Correction
from ferryman.monitoring.reading import Reading
from ferryman.monitoring.record import BatchRecord
from ferryman.shift.causes import Explanation
from ferryman.shift.reading import NovelShare

HISTORY_FILE = "history.sqlite"
REFERENCE = 0  # The number under which the reference's thumbnails are kept.
_PATIENCE = 600  # Seconds to wait for another writer.
_PER_IMAGE = "predicted", "errors", "counted"
_ORDER = "day, number"  # Within a day, batches count as they arrived.
_SCHEMA = f"""
    PRAGMA user_version = {FORMAT};
    CREATE TABLE batches (number INTEGER PRIMARY KEY, day TEXT NOT NULL, record TEXT, state TEXT);
    CREATE INDEX in_order ON batches ({_ORDER});
    CREATE TABLE readings (batch INTEGER PRIMARY KEY, findings TEXT NOT NULL, arrays BLOB NOT NULL);
    CREATE TABLE images (key INTEGER, batch INTEGER, PRIMARY KEY (key, batch)) WITHOUT ROWID;
    CREATE TABLE thumbnails (batch INTEGER, id TEXT, jpeg BLOB, PRIMARY KEY (batch, id));
"""


def create_history(folder: Path, thumbnails: Mapping[str, bytes]) -> None:
    with _connected(folder, "rwc") as connection:
        connection.executescript(_SCHEMA)
        History(connection).add_thumbnails(REFERENCE, thumbnails)


@contextmanager
def open_history(folder: Path, *, to_write: bool = False) -> Iterator["History"]:
    """Writers take turns. Nothing that the block did is kept if it fails."""
    with _connected(folder, "rw") as connection, connection:
        connection.execute("BEGIN IMMEDIATE" if to_write else "BEGIN")
        check_format(connection.execute("PRAGMA user_version").fetchone()[0], folder / HISTORY_FILE)
        yield History(connection)


@contextmanager
def _connected(folder: Path, mode: str) -> Iterator[sqlite3.Connection]:
    path = folder / HISTORY_FILE
    try:
        address = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, _PATIENCE, isolation_level=None, uri=True)) as opened:
            yield opened
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError) and path.exists():
            raise RunFailedError(
                f"{path} could not be used ({error}), and is as it was. Check its permissions and "
                "the free space on its disk, and repeat the command."
            ) from error
        raise FerrymanError(
            f"{path} is missing or damaged ({error}). Restore it, or start a new monitor."
        ) from error


class History:
    """Batches are known by their numbers, which tell the order of arrival."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._run_many = connection.execute, connection.executemany

    def records(self) -> dict[int, BatchRecord]:
        """In order."""
        rows = self._run(f"SELECT number, record FROM batches ORDER BY {_ORDER}")
        return {number: BatchRecord.from_dict(json.loads(text)) for number, text in rows}

    def record(self, number: int) -> BatchRecord | None:
        (text,) = self._run("SELECT record FROM batches WHERE number = ?", (number,)).fetchone()
        return BatchRecord.from_dict(json.loads(text)) if text else None

    def latest(self) -> BatchRecord | None:
        row = self._run("SELECT number FROM batches ORDER BY day DESC, number DESC").fetchone()
        return self.record(row[0]) if row else None

    def counts(self) -> tuple[int, int]:
        """Of the batches, and of those that ever raised an alert."""
        query = "SELECT count(*), total(json_extract(record, '$.alerted')) FROM batches"
        batches, alerts = self._run(query).fetchone()
        return batches, int(alerts)

    def overlaps(self, keys: np.ndarray) -> dict[int, tuple[int, int]]:
        """For each batch that has some of these distinct images: how many, and of how many."""
        rows = self._run(
            "SELECT batch, count(*), json_extract(findings, '$.distinct') "
            "FROM images JOIN readings USING (batch) "
            "WHERE key IN (SELECT value FROM json_each(?)) GROUP BY batch",
            (json.dumps(keys.tolist()),),
        )
        return {number: (shared, own) for number, shared, own in rows}

    def batch(self, number: int) -> Batch:
        query = "SELECT findings, arrays FROM readings WHERE batch = ?"
        text, content = self._run(query, (number,)).fetchone()
        found, arrays = json.loads(text), safetensors.numpy.load(content)
        read = found["reading"] | {key: arrays[key] for key in _PER_IMAGE}
        read["explanations"] = [Explanation(**each) for each in read["explanations"]]
        reading = Reading(**read | {"novel": NovelShare(**read["novel"])})
        labels = Labels(arrays["labels"], arrays["weights"])
        told = found["name"], found["date"], found["ids"]
        return Batch(*told, arrays["keys"], reading, labels, found["examples"])

    def add(self, batch: Batch) -> int:
        """Its record and state are still to be set."""
        number = self._run("INSERT INTO batches (day) VALUES (?)", (batch.date[:10],)).lastrowid
        keys = np.unique(batch.keys).tolist()
        self._run_many("INSERT INTO images VALUES (?, ?)", ((key, number) for key in keys))
        self.replace(number or 0, batch)
        return number or 0

    def replace(self, number: int, batch: Batch) -> None:
        reading, labels = dict(vars(batch.reading)), batch.labels
        arrays = {key: reading.pop(key) for key in _PER_IMAGE}
        arrays |= {"keys": batch.keys, "labels": labels.classes, "weights": labels.weights}
        found = {key: getattr(batch, key) for key in ("name", "date", "examples")}
        found |= {"distinct": len(np.unique(batch.keys)), "reading": reading, "ids": batch.ids}
        row = number, json.dumps(plain(found)), array_bytes(arrays)
        self._run("REPLACE INTO readings VALUES (?, ?, ?)", row)

    def onwards(self, numbers: list[int]) -> tuple[State, list[int]]:
        """The state before the earliest of these batches, and all from that one on."""
        order = [n for (n,) in self._run(f"SELECT number FROM batches ORDER BY {_ORDER}")]
        first = min(map(order.index, numbers))
        if not first:
            return State(), order
        query = "SELECT state FROM batches WHERE number = ?"
        stored = json.loads(self._run(query, (order[first - 1],)).fetchone()[0])
        corrections = {key: Correction(**each) for key, each in stored["corrections"].items()}
        return replace(State(**stored), corrections=corrections), order[first:]

    def settle(self, number: int, record: BatchRecord, state: State) -> None:
        texts = json.dumps(plain(record)), json.dumps(plain(state))
        self._run("UPDATE batches SET record = ?, state = ? WHERE number = ?", (*texts, number))

    def add_thumbnails(self, number: int, thumbnails: Mapping[str, bytes]) -> None:
        # As JSON, since a file's name need not be valid Unicode.
        rows = ((number, json.dumps(image), jpeg) for image, jpeg in thumbnails.items())
        self._run_many("INSERT INTO thumbnails VALUES (?, ?, ?)", rows)

    def thumbnails(self, number: int) -> dict[str, bytes]:
        rows = self._run("SELECT id, jpeg FROM thumbnails WHERE batch = ?", (number,))
        return {json.loads(image): jpeg for image, jpeg in rows}
