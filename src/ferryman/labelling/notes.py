"""What a session knows besides the labels. It is kept in a file beside theirs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Self

_MARKS = {"skipped": "skipped", "confirmed": "confirmed", "drawn": "held_out"}


@dataclass
class Notes:
    """`slots` give each class its key and colour, which never change with those of other classes.

    `confirmed` labels are not suspected. `drawn` and `batches` are as in `Answers`. `own_labels` is
    False once the person has refused the labels that came with the images.
    """

    slots: dict[str, int] = field(default_factory=dict)
    skipped: set[int] = field(default_factory=set)
    confirmed: set[int] = field(default_factory=set)
    drawn: set[int] = field(default_factory=set)
    batches: dict[int, int] = field(default_factory=dict)
    own_labels: bool = True

    @classmethod
    def read(cls, stored: Mapping[str, Any], row_of: Mapping[str, int]) -> Self:
        notes = cls(own_labels=stored.get("own_labels", True))
        for name, key in _MARKS.items():
            getattr(notes, name).update(row_of[i] for i in stored.get(key, ()) if i in row_of)
        notes.batches = {row_of[i]: n for i, n in stored.get("batches", {}).items() if i in row_of}
        slots, classes = stored.get("slots", {}), stored.get("classes", ())
        notes.slots = {name: slots[name] for name in classes if name in slots}
        notes.add_classes(classes)
        return notes

    def written(
        self, stored: Mapping[str, Any], ids: Sequence[str], row_of: Mapping[str, int]
    ) -> dict[str, Any]:
        """`stored` with these notes, and with what it says of images that are not in `ids`."""
        found = {"classes": self.classes, "slots": dict(self.slots), "own_labels": self.own_labels}
        for name, key in _MARKS.items():
            others = [i for i in stored.get(key, ()) if i not in row_of]
            found[key] = others + [ids[row] for row in sorted(getattr(self, name))]
        batches = {i: n for i, n in stored.get("batches", {}).items() if i not in row_of}
        batches |= {ids[row]: n for row, n in self.batches.items()}
        return {**stored, **found, "batches": batches}

    @property
    def classes(self) -> list[str]:
        return sorted(self.slots, key=self.slots.__getitem__)

    def add_classes(self, names: Iterable[str], wishes: Mapping[str, int] | None = None) -> None:
        """Each gets the slot it wishes for if that is free, and the first free one otherwise."""
        new = [name for name in dict.fromkeys(names) if name not in self.slots]
        # The keys of the first ten slots are 1 to 9 and 0, so a class named 3 wishes for the third.
        wishes = {str(digit): (digit - 1) % 10 for digit in range(10)} | dict(wishes or {})
        taken = {*self.slots.values()}
        vacant = (slot for slot in count() if slot not in taken)
        for name in sorted(new, key=lambda name: name not in wishes):
            granted = name in wishes and wishes[name] not in taken
            self.slots[name] = wishes[name] if granted else next(vacant)
            taken.add(self.slots[name])
