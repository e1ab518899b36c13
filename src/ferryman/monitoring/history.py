"""A monitor's batches, in SQLite. A change is one transaction, so it is whole or absent."""

import json
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ferryman.core.errors import FerrymanError, RunFailedError
from ferryman.core.formats import FORMAT, array_bytes, check_format
from ferryman.core.progress import announce
from ferryman.core.results import plain
from ferryman.drift.assessment import ExpectedErrors
from ferryman.drift.causes import Explanation
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.drift.movement import ZScores
from ferryman.drift.performance import Performance
from ferryman.monitoring.alerts import Correction, State
from ferryman.monitoring.batches import Batch, BatchRecord, Findings, Labels
from ferryman.monitoring.dates import is_future
from ferryman.monitoring.migration import findings_of_layout_1, state_of_layout_1

HISTORY_FILE = "history.sqlite"
REFERENCE = 0  # The number under which the reference's thumbnails are kept.
_PATIENCE, _ONE_WAIT = 600, 0.2  # Seconds to wait for another command, in all and at a time.
_ORDER = "day, number"  # Within a day, batches count as they arrived.
_SCHEMA = f"""
    PRAGMA user_version = {FORMAT};
    CREATE TABLE batches (number INTEGER PRIMARY KEY, day TEXT NOT NULL, record TEXT, state TEXT);
    CREATE INDEX in_order ON batches ({_ORDER});
    CREATE TABLE readings (batch INTEGER PRIMARY KEY, findings TEXT NOT NULL, arrays BLOB NOT NULL);
    CREATE TABLE images (key INTEGER, batch INTEGER, PRIMARY KEY (key, batch)) WITHOUT ROWID;
    CREATE TABLE thumbnails (batch INTEGER, id TEXT, jpeg BLOB, PRIMARY KEY (batch, id));
"""
# A history gains these with its first write. A stall lasts while `after` is the latest batch.
_LATER_TABLES = (
    "stalls (record TEXT NOT NULL, after INTEGER NOT NULL)",
    "aliases (alias INTEGER, batch INTEGER, key INTEGER, pictured INTEGER, "
    "PRIMARY KEY (alias, batch)) WITHOUT ROWID",
)


def create_history(folder: Path, thumbnails: Mapping[str, bytes]) -> None:
    with _connected(folder, "rwc") as connection:
        connection.executescript(_SCHEMA)
        History(connection).add_thumbnails(REFERENCE, thumbnails)


@contextmanager
def open_history(folder: Path, *, to_write: bool = False) -> Iterator["History"]:
    """Open a transaction. Writers take turns. Nothing is kept if the block fails."""
    with _connected(folder, "rw") as connection, connection:
        _patiently(connection, "BEGIN IMMEDIATE" if to_write else "BEGIN")
        check_format(_patiently(connection, "PRAGMA user_version")[0][0], folder / HISTORY_FILE)
        for table in _LATER_TABLES if to_write else ():
            connection.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        yield History(connection)
        _patiently(connection, "COMMIT")


def _patiently(connection: sqlite3.Connection, statement: str) -> list[tuple]:
    """SQLite's own wait cannot be interrupted, so it is short, and repeated here."""
    began, announced = time.monotonic(), False
    while True:
        try:
            return connection.execute(statement).fetchall()
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - began
            if error.sqlite_errorcode % 256 != sqlite3.SQLITE_BUSY or waited > _PATIENCE:
                raise
            if waited > 2 and not announced:
                announce("Waiting for another command to finish with the history.")
                announced = True


@contextmanager
def _connected(folder: Path, mode: str) -> Iterator[sqlite3.Connection]:
    path = folder / HISTORY_FILE
    try:
        address = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(address, _ONE_WAIT, isolation_level=None, uri=True)) as opened:
            yield opened
    except sqlite3.DatabaseError as error:
        if isinstance(error, sqlite3.OperationalError) and path.exists():
            raise RunFailedError(
                f"{path} could not be used ({error}), and is unchanged. Check its permissions and "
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
        """The records by their numbers, oldest first."""
        rows = self._run(f"SELECT number, record FROM batches ORDER BY {_ORDER}")
        return {number: BatchRecord.from_dict(json.loads(text)) for number, text in rows}

    def record(self, number: int) -> BatchRecord | None:
        (text,) = self._run("SELECT record FROM batches WHERE number = ?", (number,)).fetchone()
        return BatchRecord.from_dict(json.loads(text)) if text else None

    def latest(self) -> BatchRecord | None:
        return self.record(last[0]) if (last := self._last()) else None

    def standing(self) -> BatchRecord | None:
        """The present status: a stall since the latest batch, or else that batch."""
        last = self._last()
        since = [record for record, after in self.stalls().values() if last and after == last[0]]
        return since[-1] if since else self.latest()

    def _last(self) -> tuple[int, str] | None:
        """The latest batch's number and day. A mistyped date in the future does not count."""
        query = "SELECT number, day, json_extract(record, '$.date') FROM batches"
        rows = self._run(f"{query} ORDER BY day DESC, number DESC")
        return next((row[:2] for row in rows if row[2] and not is_future(row[2])), None)

    def stalls(self) -> dict[int, tuple[BatchRecord, int]]:
        """The stalls by their numbers, each with the number of the batch that it followed."""
        if not self._has("stalls"):
            return {}
        rows = self._run("SELECT rowid, record, after FROM stalls ORDER BY rowid")
        return {n: (BatchRecord.from_dict(json.loads(text)), after) for n, text, after in rows}

    def add_stall(self, record: BatchRecord) -> None:
        row = json.dumps(plain(record)), (self._last() or [REFERENCE])[0]
        self._run("DELETE FROM stalls WHERE record = ? AND after = ?", row)
        self._run("INSERT INTO stalls VALUES (?, ?)", row)

    def remove_stall(self, number: int) -> None:
        self._run("DELETE FROM stalls WHERE rowid = ?", (number,))

    def _has(self, table: str) -> bool:
        return bool(self._run("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone())

    def as_known(self, keys: np.ndarray, aliases: np.ndarray, pictured: bool) -> np.ndarray:
        """`keys`, with the stored one for an image that came before in another form.

        Two image files are the same only if their bytes are.
        """
        if not self._has("aliases"):
            return keys
        query = (
            "SELECT alias, key FROM aliases "
            "WHERE alias IN (SELECT value FROM json_each(?)) AND NOT (pictured AND ?)"
        )
        found = dict(self._run(query, (json.dumps(aliases.ravel().tolist()), pictured)))
        rows = zip(keys.tolist(), aliases.tolist(), strict=True)
        return np.array([next((found[a] for a in own if a in found), key) for key, own in rows])

    def counts(self) -> tuple[int, int]:
        """The numbers of batches, and of batches or stalls that ever raised an alert."""
        query = "SELECT count(*), total(json_extract(record, '$.alerted')) FROM batches"
        batches, alerts = self._run(query).fetchone()
        return batches, int(alerts) + len(self.stalls())

    def overlaps(self, keys: np.ndarray) -> dict[int, tuple[int, int]]:
        """For each batch that has some of these distinct images: how many, and of how many."""
        rows = self._run(
            "SELECT batch, count(*), json_extract(findings, '$.distinct') "
            "FROM images JOIN readings USING (batch) "
            "WHERE key IN (SELECT value FROM json_each(?)) GROUP BY batch",
            (json.dumps(keys.tolist()),),
        )
        return {number: (shared, own) for number, shared, own in rows}

    def batch(self, number: int, usual: Performance | None) -> Batch:
        """`usual` is the reference's, which a batch of layout 1 needs for its estimate."""
        query = "SELECT findings, arrays FROM readings WHERE batch = ?"
        text, content = self._run(query, (number,)).fetchone()
        found, arrays = json.loads(text), safetensors.numpy.load(content)
        if usual and "reading" in found:
            findings = findings_of_layout_1(found["reading"], arrays, usual)
        else:
            findings = _findings(found["findings"], arrays)
        labels = Labels(arrays["labels"], arrays["weights"])
        named = found["name"], found["date"], found["ids"]
        later = found.get("arrived"), found.get("origin")
        return Batch(*named, arrays["keys"], findings, labels, found["examples"], *later)

    def add(self, batch: Batch, aliases: np.ndarray, pictured: bool, backfill: bool) -> int:
        """Insert a batch and return its number. `set_record` must follow."""
        # A local day and one in UTC may differ, and only `backfill` goes before the latest.
        day = max(batch.date[:10], last[1] if (last := self._last()) and not backfill else "")
        number = self._run("INSERT INTO batches (day) VALUES (?)", (day,)).lastrowid
        pairs = zip(aliases.tolist(), batch.keys.tolist(), strict=True)
        rows = ((alias, number, key, pictured) for own, key in pairs for alias in own)
        self._run_many("INSERT OR IGNORE INTO aliases VALUES (?, ?, ?, ?)", rows)
        keys = np.unique(batch.keys).tolist()
        self._run_many("INSERT INTO images VALUES (?, ?)", ((key, number) for key in keys))
        self.replace(number or 0, batch)
        return number or 0

    def remove(self, number: int) -> None:
        self._run("DELETE FROM batches WHERE number = ?", (number,))
        self._run("DELETE FROM stalls WHERE after = ?", (number,))
        for table in ("readings", "images", "thumbnails", "aliases"):
            self._run(f"DELETE FROM {table} WHERE batch = ?", (number,))

    def replace(self, number: int, batch: Batch) -> None:
        own, labels = batch.findings, batch.labels
        findings, errors = dict(vars(own)), dict(vars(own.errors))
        arrays = {key: findings.pop(key) for key in ("predicted", "probability_correct")}
        arrays |= {"keys": batch.keys, "labels": labels.classes, "weights": labels.weights}
        arrays["error_probabilities"] = errors.pop("probabilities")
        found = {
            key: getattr(batch, key) for key in ("name", "date", "examples", "arrived", "origin")
        }
        found |= {"distinct": len(np.unique(batch.keys)), "ids": batch.ids}
        found["findings"] = findings | {"errors": errors | {"z": [*own.errors.z]}}
        row = number, json.dumps(plain(found)), array_bytes(arrays)
        self._run("REPLACE INTO readings VALUES (?, ?, ?)", row)

    def onwards(self, numbers: list[int]) -> tuple[State, list[int]]:
        """The state before the earliest of these batches, and all from that one on."""
        order = [n for (n,) in self._run(f"SELECT number FROM batches ORDER BY {_ORDER}")]
        first = min(map(order.index, numbers))
        if not first:
            return State(), order
        query = "SELECT state FROM batches WHERE number = ?"
        stored = state_of_layout_1(json.loads(self._run(query, (order[first - 1],)).fetchone()[0]))
        corrections = {key: Correction(**each) for key, each in stored["corrections"].items()}
        return replace(State(**stored), corrections=corrections), order[first:]

    def set_record(self, number: int, record: BatchRecord, state: State) -> None:
        texts = json.dumps(plain(record)), json.dumps(plain(state))
        self._run("UPDATE batches SET record = ?, state = ? WHERE number = ?", (*texts, number))

    def add_thumbnails(self, number: int, thumbnails: Mapping[str, bytes]) -> None:
        # As JSON, since a file's name need not be valid Unicode.
        rows = ((number, json.dumps(image), jpeg) for image, jpeg in thumbnails.items())
        self._run_many("INSERT INTO thumbnails VALUES (?, ?, ?)", rows)

    def thumbnails(self, number: int) -> dict[str, bytes]:
        rows = self._run("SELECT id, jpeg FROM thumbnails WHERE batch = ?", (number,))
        return {json.loads(image): jpeg for image, jpeg in rows}


def _findings(stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Findings:
    errors = stored["errors"] | {"z": ZScores(*stored["errors"]["z"])}
    return Findings(
        arrays["predicted"],
        arrays["probability_correct"],
        ExpectedErrors(arrays["error_probabilities"], **errors),
        Estimate(**stored["estimate"]),
        NovelShare(**stored["novel"]),
        [Explanation(**each) for each in stored["explanations"]],
        stored["broken_fraction"],
    )
