"""Any number of tags per image. A tag that nobody has checked is not the same as an absent one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ferryman.core.labels import spelt_as

PRESENT, ABSENT, UNCHECKED = 1, 0, -1
SEPARATOR, NO_TAGS = "|", "none"
TAG_COLUMNS = ("tags", "labels", "classes", "categories", "targets")


@dataclass(frozen=True, eq=False)
class Tags:
    """`values` have a row per image, and a column for each of the `names`.

    If they were `listed`, a checked image lacks every other tag, also one that is not named.
    """

    values: np.ndarray
    names: list[str]
    listed: bool = False

    @classmethod
    def unchecked(cls, n: int, names: Sequence[str] = ()) -> "Tags":
        return cls(np.full((n, len(names)), UNCHECKED, np.int8), [*names])

    @property
    def known(self) -> np.ndarray:
        """Which images have been checked for some tag."""
        return (self.values != UNCHECKED).any(axis=1)

    def take(self, rows: np.ndarray) -> "Tags":
        return replace(self, values=self.values[rows])

    def on(self, names: Sequence[str]) -> "Tags":
        """With these tags, in this order."""
        columns = {name: n for n, name in enumerate(spelt_as(self.names, names))}
        others = np.where(self.known & self.listed, ABSENT, UNCHECKED).astype(np.int8)
        padded = np.column_stack([self.values, others])
        return replace(
            self, values=padded[:, [columns.get(name, -1) for name in names]], names=[*names]
        )

    def without(self, rows: np.ndarray) -> "Tags":
        """With the images of this mask unchecked."""
        return replace(self, values=np.where(rows[:, None], UNCHECKED, self.values).astype(np.int8))

    def rarest(self) -> np.ndarray:
        """Each image's rarest tag, for work that needs one class. Having none is a class too."""
        present = self.values == PRESENT
        counts = np.where(present, present.sum(axis=0), len(present) + 2)
        padded = np.pad(counts, [(0, 0), (0, 1)], constant_values=len(present) + 1)
        return np.where(self.known, padded.argmin(axis=1), -1)
