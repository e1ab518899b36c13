"""The labels and notes of a session, which other programs may edit too.

Every change is an action: it is on disk before it returns, and one history can undo it.
"""

import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from ferryman.core.errors import FerrymanError, counted
from ferryman.data.tables.editing import LabelFile
from ferryman.data.tables.templates import read_notes, write_notes
from ferryman.labelling.active.learner import Answers, reserve_of
from ferryman.labelling.notes import Notes

_MOST_ACTIONS = 1_000


class Entry(NamedTuple):
    """All that an action can change about one image."""

    label: str | None
    skipped: bool
    confirmed: bool
    batch: int | None


@dataclass
class Action:
    """What it takes to undo one. `renamed` is an old name, its new one, and the rows' id cells."""

    number: int
    message: str = ""
    before: dict[int, Entry] = field(default_factory=dict)
    after: dict[int, Entry] = field(default_factory=dict)
    slots: dict[str, int] = field(default_factory=dict)
    added_classes: set[str] = field(default_factory=set)
    renamed: tuple[str, str, set[str]] | None = None
    took_own_labels: bool = False


class ConflictError(FerrymanError):
    """A label is no longer what the page showed."""


class LabelStore:
    """`lost` are labels that an outside edit removed or replaced. `version` grows with each change.

    The `reserve` are the images that measure accuracy, which are only ever shown without a
    suggestion. A review for defects has none.
    """

    def __init__(
        self, file: LabelFile, ids: Sequence[str], seed: int, task: str = "classes"
    ) -> None:
        self._task = task
        self.file, self.lock, self.changed = file, threading.RLock(), threading.Event()
        self.ids, self._row_of = ids, {each: row for row, each in enumerate(ids)}
        self.version, self.lost = 0, dict[int, str]()
        self.history, self._numbers = deque[Action](maxlen=_MOST_ACTIONS), count(1)
        self.notes, self._stored = Notes(), dict[str, Any]()
        self.refresh()
        notes, order = self.notes, reserve_of(ids, seed)
        if "classes" in self._stored and "held_out" not in self._stored:
            # Earlier notes listed only the training labels, which leaves the held-out ones.
            training = {self._row_of.get(each) for each in self._stored.get("ids", ())}
            notes.drawn = {row for row in order if row in self.labels and row not in training}
        self.reserve = [row for row in order if row not in notes.batches]
        self.reserve += sorted(notes.drawn - {*order})
        if task == "defects":
            self.reserve = []

    @property
    def labels(self) -> dict[int, str]:
        return self.file.labels

    def is_free(self, row: int) -> bool:
        return row not in self.labels and row not in self.notes.skipped

    def entry(self, row: int) -> Entry:
        notes = self.notes
        marks = row in notes.skipped, row in notes.confirmed
        return Entry(self.labels.get(row), *marks, notes.batches.get(row))

    def answers(self) -> Answers:
        with self.lock:
            notes = self.notes
            batches = {row: n for row, n in notes.batches.items() if row in self.labels}
            return Answers(dict(self.labels), {*notes.skipped}, {*notes.drawn}, batches)

    def refresh(self) -> None:
        """Take in what other programs have saved."""
        with self.lock:
            before, edited = self.labels, self.file.refresh()
            if edited:
                own = {row for action in self.history for row in action.after}
                names = {action.renamed[1] for action in self.history if action.renamed}
                self.lost = {
                    row: name
                    for row, name in before.items()
                    if row not in self.labels or row in own or name in names
                } | self.lost
            if (stored := read_notes(self.file.path)) and stored != self._stored:
                self.notes, self._stored, edited = Notes.read(stored, self._row_of), stored, True
            if edited or not self.version:
                self.mark_changed()

    @contextmanager
    def editing(self) -> Iterator[None]:
        """For changes to the notes that are no action. They are saved after the block."""
        with self.lock, self.file.locked():
            self.refresh()
            try:
                yield
                self.mark_changed()
                self._save_notes()
            except BaseException:
                self.notes = Notes.read(self._stored, self._row_of)
                self.mark_changed()
                raise

    @contextmanager
    def acting(self) -> Iterator[Action]:
        """The block changes the classes in `notes`, and puts the images' new entries in `after`."""
        with self.editing():
            action = Action(next(self._numbers), slots=dict(self.notes.slots))
            yield action
            action.after = {r: new for r, new in action.after.items() if new != self.entry(r)}
            action.before = {row: self.entry(row) for row in action.after}
            self._put(action.after)
            self.notes.add_classes(filter(None, (each.label for each in action.after.values())))
            action.added_classes = self.notes.slots.keys() - action.slots.keys()
            if action.after or action.renamed or action.slots != self.notes.slots:
                self.history.append(action)

    def undo(self, number: int, rest: bool = False) -> Action:
        """Undo the last action. With `rest`, labels that changed since then stay as they are."""
        with self.editing():
            if not self.history or (action := self.history[-1]).number != number:
                raise FerrymanError("Another tab has acted since then, so nothing was undone.")
            wanted = {
                row: before
                for row, before in action.before.items()
                if self.labels.get(row) in (before.label, action.after[row].label)
            }
            if (edited := len(action.before) - len(wanted)) and not rest:
                raise ConflictError(
                    f"{counted(edited, 'label')} of that step changed elsewhere in the meantime, "
                    "so nothing was undone."
                )
            if action.renamed:
                old, new, cells = action.renamed
                self.file.rename(new, old, cells)
            self._put(wanted)
            for name in action.added_classes - {*self.labels.values()}:
                self.notes.slots.pop(name, None)
            self.notes.add_classes(action.slots, action.slots)
            self.notes.own_labels &= not action.took_own_labels
            return self.history.pop()

    def _put(self, entries: Mapping[int, Entry]) -> None:
        changes = {r: each.label for r, each in entries.items() if each.label != self.labels.get(r)}
        if changes:
            self.file.change(changes)
        notes = self.notes
        for row, each in entries.items():
            (notes.skipped.add if each.skipped else notes.skipped.discard)(row)
            (notes.confirmed.add if each.confirmed else notes.confirmed.discard)(row)
            notes.batches.pop(row, None)
            if each.batch is not None:
                notes.batches[row] = each.batch

    def _save_notes(self) -> None:
        """`ids` lists the labels that are no random sample, which an audit must know."""
        answers, path = self.answers(), self.file.path
        if not (path.exists() or answers.labels or answers.skipped or self.notes.slots):
            return
        self.notes.drawn = answers.random_sample(self.reserve)
        stored = self.notes.written(self._stored, self.ids, self._row_of)
        stored["task"] = self._task
        chosen = (i for i in self._stored.get("ids", ()) if self._row_of.get(i) not in self.labels)
        waiting = {None, *self.file.blank}
        stored["ids"] = [each for each in chosen if self._row_of.get(each) in waiting]
        stored["ids"] += [self.ids[each.row] for each in answers.split(self.reserve)[0]]
        if self.file.is_gone or not path.exists():
            self.file.change({})
        if stored != read_notes(path):
            write_notes(path, **stored)
        self._stored = stored

    def mark_changed(self) -> None:
        self.notes.add_classes(self.labels.values())
        self.lost = {row: name for row, name in self.lost.items() if self.labels.get(row) != name}
        self.version += 1
        self.changed.set()
