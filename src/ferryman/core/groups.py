"""Images that are not independent of each other, such as the tiles of one slide."""

from dataclasses import dataclass, replace

import numpy as np

AUTO, NONE = "auto", "none"
FOLDER, FILE_NAME, SIMILARITY = "folder", "file name", "similarity"
FEWEST_GROUPS = 3  # With fewer, the variation between groups cannot be measured.


@dataclass(frozen=True)
class Grouping:
    """`by` is a column, a regular expression, `folder`, `file name` or `similarity`."""

    by: str
    n: int

    @property
    def too_few(self) -> bool:
        return self.n < FEWEST_GROUPS

    def __str__(self) -> str:
        by = self.by if self.by in (FOLDER, FILE_NAME, SIMILARITY) else f"'{self.by}'"
        return f"{self.n:,} group{'s' * (self.n != 1)} by {by}"


@dataclass(frozen=True, eq=False)
class Groups:
    """`codes` are positions in `names`. `rule` is what `--groups` would take to find them again."""

    by: str
    codes: np.ndarray
    names: np.ndarray
    rule: str | None = None

    def take(self, rows: np.ndarray) -> "Groups":
        return replace(self, codes=self.codes[rows])

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.by, len(np.unique(self.codes)))


def usable_codes(
    groups: Groups | None, labelled: np.ndarray | list[int] | None = None
) -> np.ndarray | None:
    """The group of each row, if all rows or the `labelled` ones have enough to hold some out."""
    if groups is None:
        return None
    counted = groups if labelled is None else groups.take(np.asarray(labelled))
    return None if counted.grouping.too_few else groups.codes
