"""What the pages for tags and for maps share: a table, its history, and a model that follows it."""

import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Generic, TypeVar

from ferryman.core.errors import FerrymanError
from ferryman.core.groups import Grouping
from ferryman.core.results import plain
from ferryman.data.scenes.point_file import PointFile
from ferryman.data.tables.tag_file import TagFile
from ferryman.data.tables.templates import read_notes, write_notes
from ferryman.labelling import saving
from ferryman.labelling.actions import checked_name, rename_slot
from ferryman.labelling.base_api import BaseApi, Reply, problem_of
from ferryman.labelling.notes import Notes
from ferryman.labelling.result import LabelResult
from ferryman.models.model import Model
from ferryman.stats.intervals import Rate

FEWEST_MEASURED, _MOST_STEPS = 20, 100
File = TypeVar("File", PointFile, TagFile)


@dataclass(frozen=True)
class Measured:
    """The held-out figure, and for each class the cells of a table with these `columns`."""

    rate: Rate
    groups: Grouping | None
    columns: list[str]
    rows: dict[str, list[float | None]]


@dataclass
class Step:
    """The file and the notes before an action, and the file after it."""

    number: int
    content: bytes
    notes: Notes
    message: str = ""
    after: bytes = b""


class TableApi(BaseApi, Generic[File]):
    """The notes name images or places by their positions in `keys`."""

    file: File

    def __init__(self, name: str, labels: Path, out: Path, task: str, overwrite: bool) -> None:
        super().__init__(name, labels, out, task, overwrite)
        self.lock, self._changed = threading.RLock(), threading.Event()
        self._history, self._numbers = deque[Step](maxlen=_MOST_STEPS), count(1)
        self._saved, self._problem, self._refitting = saving.SavedModel(out), "", threading.Lock()
        self.version, self.fitted = 0, -1
        self.measured: Measured | None = None

    def _start(self, keys: Sequence[str], classes: Sequence[str]) -> None:
        self._keys, self._row_of = keys, {key: row for row, key in enumerate(keys)}
        self.notes, self._stored = Notes(), dict[str, Any]()
        self._refresh()
        self.notes.add_classes([*map(checked_name, classes), *self.file.names])
        self.refit()
        self.ready = True

    @abstractmethod
    def _fit(self) -> None:
        """Bring the model and `measured` up to date. Hold the lock only to copy the labels."""

    @abstractmethod
    def _counts(self) -> tuple[int, int, int, Mapping[str, int]]:
        """The images or scenes, the labelled images or points, those that measure, and by class."""

    @abstractmethod
    def _own_state(self, measuring: bool) -> Reply: ...

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _is_current(self, model: Model) -> bool: ...

    def refit(self) -> None:
        with self._refitting:
            if (version := self.version) != self.fitted:
                self._fit()
                self.fitted = version

    def keep_fitting(self) -> None:
        while not self.closed.is_set():
            if self._changed.wait(0.2):
                self._changed.clear()
                self._problem = problem_of(self.refit)

    def _state(self, measuring: bool) -> Reply:
        problem = self._problem
        with self.lock:
            try:
                self._refresh()
            except (FerrymanError, OSError) as error:
                problem = f"No label can be saved until the file is mended. {error}"
            n, labelled, measures, counts = self._counts()
            last, slots = self._history and self._history[-1], self.notes.slots
            return self._own_state(measuring) | {
                "n": n,
                "labelled": labelled,
                "skipped": len(self.notes.skipped),
                "file_gone": self.file.is_gone,
                "classes": [
                    {"name": name, "count": counts.get(name, 0), "slot": slots[name]}
                    for name in self.notes.classes
                ],
                "undo": {"number": last.number, "message": last.message} if last else None,
                "version": self.version,
                "fitted": self.fitted,
                "measured": plain(self.measured),
                "to_measure": max(0, FEWEST_MEASURED - measures),
                "passed_over": len(self.notes.skipped & self.notes.drawn),
                "model": self._saved.standing(self._is_current),
                "problem": problem,
            }

    def rename(self, old: str | None = None, new: str | None = None) -> Reply:
        with self._acting() as step:
            new = None if new is None else checked_name(new)
            step.message = rename_slot(self.notes, old, new, old in self.file.names)
            if old in self.file.names and new is not None:
                self.file.rename(old, new)
        return {"message": step.message}

    def undo(self, number: int, rest: bool = False) -> Reply:
        with self._editing():
            if not self._history or (step := self._history[-1]).number != number:
                raise FerrymanError("Another tab has acted since then, so nothing was undone.")
            if self.file.content != step.after:
                raise FerrymanError(f"{self._labels} was edited since then, so nothing was undone.")
            self.file.restore(step.content)
            self.notes = self._history.pop().notes
            if self._history and self._history[-1].after == step.content:
                self._history[-1].after = self.file.content
        return {"message": f"Undone: {step.message}"}

    def write_labels(self) -> Reply:
        with self._editing():
            return {"message": f"Wrote {self._labels} again"}

    def save(self) -> Reply:
        with self._saving:
            self.refit()
            saving.claim(self._out, self._overwrite)  # Again, since labelling takes long.
            self._save()
        return {"message": "Saved the model"}

    def result(self) -> LabelResult:
        if self.file.is_gone:
            self.write_labels()
        self.refit()
        (n, labelled, measures, counts), notes = self._counts(), self.notes
        out = None if (standing := self._saved.standing(self._is_current)) == "none" else self._out
        passed_over = len(notes.skipped & notes.drawn)
        result = LabelResult(
            self._labels, n, labelled, measures, {**counts}, None, None, passed_over, out
        )
        result.outdated, result.task = standing == "outdated", self.task
        if found := self.measured:
            result.accuracy, result.groups = found.rate.value, found.groups
            result.interval = {"low": found.rate.low, "high": found.rate.high}
        return result

    @contextmanager
    def _acting(self) -> Iterator[Step]:
        with self._editing():
            step = Step(next(self._numbers), self.file.content, deepcopy(self.notes))
            yield step
        step.after = self.file.content
        self._history.append(step)

    @contextmanager
    def _editing(self) -> Iterator[None]:
        """The file and the notes are on disk when the block ends."""
        with self.lock, self.file.locked():
            self._refresh()
            before = deepcopy(self.notes)
            try:
                yield
            except BaseException:
                self.notes = before
                raise
            if self.file.is_gone or not self._labels.exists():
                self.file.restore(self.file.content)
            self._mark_changed()
            stored = self.notes.written(self._stored, self._keys, self._row_of)
            stored |= {"task": self.task, "ids": self._chosen_ids()}
            write_notes(self._labels, **stored)
            self._stored = stored

    def _chosen_ids(self) -> list[str]:
        """The images that are no random sample, which an audit must know."""
        return []

    def _refresh(self) -> None:
        edited = self.file.refresh()
        if (stored := read_notes(self._labels)) and stored != self._stored:
            self.notes, self._stored, edited = Notes.read(stored, self._row_of), stored, True
        if edited:
            self._mark_changed()

    def _mark_changed(self) -> None:
        self.notes.add_classes(self.file.names)
        self.version += 1
        self._changed.set()
