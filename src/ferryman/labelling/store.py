"""The labels, skips and classes of a session. Each change is on disk before it returns."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ferryman.core.errors import FerrymanError
from ferryman.data.tables.editing import LabelFile, as_stored
from ferryman.data.tables.templates import read_notes, write_notes


@dataclass(frozen=True)
class Change:
    """It is refused unless the image's label still `was` what its maker saw."""

    row: int
    label: str | None
    was: str | None


class LabelStore:
    """`classes` keep their order, so that their keys do. `confirmed` labels are not suspected.

    `lost` are labels that an outside edit removed. `version` grows with every change.
    """

    def __init__(self, file: LabelFile, ids: Sequence[str], classes: Sequence[str]) -> None:
        self.file, self.lock, self.changed = file, threading.RLock(), threading.Event()
        self._ids, self.version, self.lost = ids, 0, dict[int, str]()
        self._notes, row_of = read_notes(file.path), {each: i for i, each in enumerate(ids)}
        self.skipped, self.confirmed = (
            {row_of[each] for each in self._notes.get(key, ()) if each in row_of}
            for key in ("skipped", "confirmed")
        )
        self.classes = [*self._notes.get("classes", ()), *map(_checked, classes)]
        self._moved_on()

    @property
    def labels(self) -> dict[int, str]:
        return self.file.labels

    def is_free(self, row: int) -> bool:
        return row not in self.labels and row not in self.skipped

    def refresh(self) -> None:
        with self.lock:
            before = self.labels
            if self.file.refresh():
                self.lost |= {row: name for row, name in before.items() if row not in self.labels}
                self._moved_on()

    def label(self, changes: Sequence[Change]) -> list[Change]:
        """Returns what undoes it."""
        with self._editing():
            wanted = {each.row: each.label and _checked(each.label) for each in changes}
            for each in changes:
                if (now := self.labels.get(each.row)) not in (each.was, wanted[each.row]):
                    happened = "lost its label" if now is None else f"was labelled {now!r}"
                    raise FerrymanError(
                        f"{self._ids[each.row]} {happened} elsewhere in the meantime, so nothing "
                        "was changed."
                    )
            undo = [Change(row, self.labels.get(row), name) for row, name in wanted.items()]
            self.file.change({row: name or None for row, name in wanted.items()})
            self.confirmed -= wanted.keys()
            self.confirmed |= {each.row for each in undo if each.label and each.label == each.was}
            if self.confirmed & wanted.keys():
                self.remember()
            return [each for each in undo if each.label != each.was]

    def skip(self, rows: Sequence[int], skipped: bool) -> None:
        with self._editing():
            self.skipped = self.skipped | {*rows} if skipped else self.skipped - {*rows}
            self.remember()

    def rename(self, old: str | None, new: str | None) -> list[Change]:
        """Add a class, rename one, merge it into another, or drop an empty one.

        Returns what gives its images their old label again.
        """
        with self._editing():
            new = None if new is None else _checked(new)
            undo = [Change(row, old, new) for row, name in self.labels.items() if name == old]
            if old and undo:
                if new is None:
                    raise FerrymanError(
                        f"{old!r} has labelled images. Merge it into another class."
                    )
                self.file.rename(old, new)
            kept = None if new in self.classes and new != old else new
            renamed = (kept if name == old else name for name in self.classes)
            self.classes = [*dict.fromkeys(filter(None, [*renamed, new]))]
            self.remember()
            return undo

    def restore(self, wanted: bool) -> None:
        with self._editing():
            if wanted:
                self.file.change({r: name for r, name in self.lost.items() if r not in self.labels})
            self.lost = {}

    def remember(self, training: Mapping[int, str] | None = None) -> None:
        """`training` are the labels that are no random sample, which an audit must know."""
        with self.lock:
            notes = self._notes | {"classes": self.classes}
            marked = {"skipped": self.skipped, "confirmed": self.confirmed, "ids": training}
            for key, rows in marked.items():
                notes |= {} if rows is None else {key: [self._ids[row] for row in sorted(rows)]}
            if notes != self._notes and (self.labels or training is None):
                if not self.file.path.exists():
                    self.file.change({})
                write_notes(self.file.path, **notes)
                self._notes = notes

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self.lock, self.file.locked():
            self.refresh()
            yield
            self._moved_on()

    def _moved_on(self) -> None:
        self.classes = [*dict.fromkeys([*self.classes, *self.labels.values()])]
        self.lost = {row: name for row, name in self.lost.items() if row not in self.labels}
        self.version += 1
        self.changed.set()


def _checked(name: str) -> str:
    if (stored := as_stored(name)) is None:
        raise FerrymanError(f"{name!r} means 'no label' in a label file. Choose another name.")
    return stored
