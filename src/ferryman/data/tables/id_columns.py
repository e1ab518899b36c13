"""Which column of a table names the images."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.selection import LABEL_WORDS, USUAL_COLUMNS, column_key
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.table import Table, is_file_name, is_number, mostly

NO_IMAGE, SEVERAL_IMAGES = -1, -2
_ID_WORDS = ("id", "file_name", "filename", "file", "path", "image", "image_id", "image_path")
_LIKE_IDS = re.compile(r"(image|img|file|photo|picture)_?(id|name|path|number|index)?")
_LABEL_STUDIO_COLUMNS = (
    "id",
    "annotation_id",
    "annotator",
    "lead_time",
    "created_at",
    "updated_at",
)


def is_id_column(column: str) -> bool:
    return column in _ID_WORDS or column.endswith("_file_name")


def sounds_like_ids(column: str) -> bool:
    return is_id_column(column) or bool(_LIKE_IDS.fullmatch(column))


def label_studio_columns(table: Table) -> tuple[str, ...]:
    """Label Studio's own columns, if it wrote the table. Its `id` is the number of a task."""
    cells = [cell for row in table.rows[:20] for cell in row]
    served = any(re.search(r"/data/(upload/\d|local-files/)|\?fileuri=", cell) for cell in cells)
    annotated = {"annotation_id", "annotator"} <= {*table.columns}
    if not (served or (annotated and any(map(is_file_name, cells)))):
        return ()
    counts = "id" in table.columns and all(map(is_number, table.sample(table.columns.index("id"))))
    return _LABEL_STUDIO_COLUMNS if counts else _LABEL_STUDIO_COLUMNS[1:]


@dataclass(eq=False)
class IdColumn:
    """A column that may hold the ids, and how well its cells match the images in `index`."""

    table: Table
    position: int
    index: IdIndex

    def __post_init__(self) -> None:
        self.name = self.table.called(self.position)
        self.headed = sounds_like_ids(self.table.columns[self.position])
        self.sample = self.table.sample(self.position)
        self.index.learn_prefixes(self.sample)
        self.hits = [cell for cell in self.sample if self.index.find(cell)]
        self.has_files = mostly(map(is_file_name, self.sample))
        self.has_numbers = all(map(is_number, self.hits or self.sample))

    @cached_property
    def images(self) -> np.ndarray:
        """The image of each row, or `NO_IMAGE` or `SEVERAL_IMAGES`."""
        found = map(self.index.find, self.table.cells(self.position))
        rows = (each[0] if len(each) == 1 else -1 - bool(each) for each in found)
        return np.fromiter(rows, np.int64)

    @cached_property
    def count(self) -> int:
        return len(np.unique(self.images[self.images >= 0]))

    @property
    def may_be_coincidence(self) -> bool:
        """Whether it holds small numbers, as any count would match images that are numbered."""
        small = (abs(float(cell.replace(",", "."))) <= len(self.index.ids) for cell in self.hits)
        return self.has_numbers and not self.headed and any(small)

    @property
    def rank(self) -> tuple[bool, bool]:
        """Whether it has a usual header, and whether it holds the images' exact names."""
        return self.headed, not self.has_numbers and any(map(self.index.as_written, self.hits))

    def differs_from(self, other: "IdColumn") -> bool:
        both = self.images, other.images
        return all(
            ((a >= 0) & (a != b) & (b != SEVERAL_IMAGES)).any() for a, b in (both, both[::-1])
        )


def id_column(
    table: Table, index: IdIndex, source: str, label_column: str | None = None
) -> tuple[IdColumn, list[str]]:
    """The id column, and warnings. If none matches, the likeliest, for an error to quote."""
    taken = {
        *label_studio_columns(table),
        *USUAL_COLUMNS,
        *LABEL_WORDS,
        column_key(label_column or "label"),
    }
    free = [p for p, column in enumerate(table.columns) if column not in taken]
    columns = [IdColumn(table, position, index) for position in free or [0] if table.columns]
    if not columns:
        raise FerrymanError(
            f"{source} has no rows. Write an image's name and its class in each row."
        )
    likely = [column for column in columns if column.headed or column.has_files]
    found = [c for c in columns if c in likely or (c.hits and not c.may_be_coincidence)]
    if not found:
        found = [
            column
            for column in (columns if table.headed else columns[:1])
            if len({*column.hits}) > 0.7 * len(column.hits)
        ] or [column for column in columns[:3] if not column.hits]
    found = [column for column in found if (column.images != NO_IMAGE).any()]
    if not found:
        return max(likely or columns, key=lambda c: (c.has_files, not c.has_numbers)), []
    most = max(column.count for column in found)
    found = [column for column in found if 2 * column.count >= most or _is_filled(column, likely)]
    best = max(found, key=lambda column: (column.count, column.rank))
    if not any(best.differs_from(column) for column in found):
        return best, _warnings(best, likely, source)
    best = max(found, key=lambda column: column.rank)
    conflicting = [column for column in found if best.differs_from(column)]
    for other in conflicting:
        if other.rank == best.rank or other.rank[1] > best.rank[1]:
            raise FerrymanError(
                f"{source}: {_disagreement(best, other)}. Name the column that holds the ids "
                "'id', and remove the other one or name it 'note'."
            )
    return best, [
        f"{source}: {_disagreement(best, other)}. The ids are taken from {best.name!r}. If that "
        "is wrong, remove that column."
        for other in conflicting
        if other.headed or not other.has_numbers
    ]


def _is_filled(column: IdColumn, likely: list[IdColumn]) -> bool:
    """Whether a likely id column is mostly filled, even if with images that are elsewhere."""
    return column in likely and mostly(map(bool, column.table.cells(column.position)))


def _disagreement(first: IdColumn, second: IdColumn) -> str:
    both = (first.images >= 0).astype(int) + (second.images >= 0)
    row = int((both * (first.images != second.images)).argmax())
    cells = [column.table.cells(column.position)[row] for column in (first, second)]
    return (
        f"the columns {first.name!r} and {second.name!r} name different images, such as "
        f"{cells[0]!r} and {cells[1]!r} in {first.table.where(row)}"
    )


def _warnings(best: IdColumn, likely: list[IdColumn], source: str) -> list[str]:
    ids = listed(best.index.ids[:3])
    unmatched = [column for column in likely if column.has_files and not column.count]
    if best.may_be_coincidence or (best.has_numbers and unmatched):
        because = f", since no image is called {unmatched[0].sample[0]!r}" if unmatched else ""
        return [
            f"{source}: the numbers in {best.name!r} are taken for the images' ids ({ids}, "
            f"…){because}. Check that both are numbered in the same way."
        ]
    # A few numbered pictures that come back from a labelling tool are the usual use of `select`.
    from_tool = best.table.raw.exported or label_studio_columns(best.table)
    expected = from_tool and 2 * best.count <= len(best.index.ids)
    if best.has_files and best.index.are_row_numbers and not expected:
        return [
            f"{source}: names such as {best.sample[0]!r} are taken for the images' numbers "
            f"({ids}, …), as `select --pictures` writes them. Check that both are numbered in the "
            "same way."
        ]
    return []
