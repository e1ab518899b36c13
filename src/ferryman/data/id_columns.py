"""Which column of a table names the images."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.choice import LABEL_WORDS, USUAL_COLUMNS, column_key
from ferryman.data.grids import is_file_name, is_number, mostly
from ferryman.data.id_index import IdIndex
from ferryman.data.tables import Sheet

NO_IMAGE, SEVERAL_IMAGES = -1, -2
_ID_WORDS = ("id", "file_name", "filename", "file", "path", "image", "image_id", "image_path")
_LIKE_IDS = re.compile(r"(image|img|file|photo|picture)_?(id|name|path|number|index)?")
_BOOKKEEPING = ("id", "annotation_id", "annotator", "lead_time", "created_at", "updated_at")


def is_id_column(column: str) -> bool:
    return column in _ID_WORDS or column.endswith("_file_name")


def sounds_like_ids(column: str) -> bool:
    return is_id_column(column) or bool(_LIKE_IDS.fullmatch(column))


def bookkeeping(sheet: Sheet) -> tuple[str, ...]:
    """Label Studio's own columns, if it wrote the table. Its `id` is the number of a task."""
    cells = [cell for row in sheet.rows[:20] for cell in row]
    served = any(re.search(r"/data/(upload/\d|local-files/)|\?fileuri=", cell) for cell in cells)
    annotated = {"annotation_id", "annotator"} <= {*sheet.columns}
    if not (served or (annotated and any(map(is_file_name, cells)))):
        return ()
    counts = "id" in sheet.columns and all(map(is_number, sheet.sample(sheet.columns.index("id"))))
    return _BOOKKEEPING if counts else _BOOKKEEPING[1:]


@dataclass(eq=False)
class IdColumn:
    sheet: Sheet
    position: int
    index: IdIndex

    def __post_init__(self) -> None:
        self.name = self.sheet.called(self.position)
        self.headed = sounds_like_ids(self.sheet.columns[self.position])
        self.sample = self.sheet.sample(self.position)
        self.index.notice(self.sample)
        self.hits = [cell for cell in self.sample if self.index.find(cell)]
        self.has_files = mostly(map(is_file_name, self.sample))
        self.has_numbers = all(map(is_number, self.hits or self.sample))

    @cached_property
    def images(self) -> np.ndarray:
        """The image of each row."""
        found = map(self.index.find, self.sheet.cells(self.position))
        rows = (each[0] if len(each) == 1 else -1 - bool(each) for each in found)
        return np.fromiter(rows, np.int64)

    @cached_property
    def count(self) -> int:
        return len(np.unique(self.images[self.images >= 0]))

    @property
    def may_be_chance(self) -> bool:
        """Any count or grade matches something where the images are numbered from 0 or 1."""
        small = (abs(float(cell.replace(",", "."))) <= len(self.index.ids) for cell in self.hits)
        return self.has_numbers and not self.headed and any(small)

    @property
    def standing(self) -> tuple[bool, bool]:
        """A usual header speaks for a column, and so do names that are the images' own."""
        return self.headed, not self.has_numbers and any(map(self.index.as_written, self.hits))

    def differs_from(self, other: "IdColumn") -> bool:
        both = self.images, other.images
        return all(
            ((a >= 0) & (a != b) & (b != SEVERAL_IMAGES)).any() for a, b in (both, both[::-1])
        )


def id_column(
    sheet: Sheet, index: IdIndex, source: str, label_column: str | None = None
) -> tuple[IdColumn, list[str]]:
    """The column, with warnings. If none matches, it is the likeliest, for a message to quote."""
    taken = {*bookkeeping(sheet), *USUAL_COLUMNS, *LABEL_WORDS, column_key(label_column or "label")}
    free = [p for p, column in enumerate(sheet.columns) if column not in taken]
    columns = [IdColumn(sheet, position, index) for position in free or [0] if sheet.columns]
    if not columns:
        raise FerrymanError(f"{source} has no rows. Write an image's name and its class in each.")
    meant = [column for column in columns if column.headed or column.has_files]
    found = [c for c in columns if c in meant or (c.hits and not c.may_be_chance)]
    if not found:
        found = [
            column
            for column in (columns if sheet.headed else columns[:1])
            if len({*column.hits}) > 0.7 * len(column.hits)
        ] or [column for column in columns[:3] if not column.hits]
    found = [column for column in found if (column.images != NO_IMAGE).any()]
    if not found:
        return max(meant or columns, key=lambda c: (c.has_files, not c.has_numbers)), []
    most = max(column.count for column in found)
    found = [column for column in found if 2 * column.count >= most or _is_filled(column, meant)]
    best = max(found, key=lambda column: (column.count, column.standing))
    if not any(best.differs_from(column) for column in found):
        return best, _doubts(best, meant, source)
    best = max(found, key=lambda column: column.standing)
    rivals = [column for column in found if best.differs_from(column)]
    for rival in rivals:
        if rival.standing == best.standing or rival.standing[1] > best.standing[1]:
            raise FerrymanError(
                f"{source}: {_disagreement(best, rival)}. Which of them holds the ids? Head that "
                "column 'id', and remove the other or call it 'note'."
            )
    return best, [
        f"{source}: {_disagreement(best, rival)}. The ids are taken from {best.name!r}. If that "
        "is wrong, remove that column."
        for rival in rivals
        if rival.headed or not rival.has_numbers
    ]


def _is_filled(column: IdColumn, meant: list[IdColumn]) -> bool:
    """A column of file names may list many images that are elsewhere, unlike a stray remark."""
    return column in meant and mostly(map(bool, column.sheet.cells(column.position)))


def _disagreement(first: IdColumn, second: IdColumn) -> str:
    both = (first.images >= 0).astype(int) + (second.images >= 0)
    row = int((both * (first.images != second.images)).argmax())
    cells = [column.sheet.cells(column.position)[row] for column in (first, second)]
    return (
        f"the columns {first.name!r} and {second.name!r} name different images, such as "
        f"{cells[0]!r} and {cells[1]!r} in {first.sheet.where(row)}"
    )


def _doubts(best: IdColumn, meant: list[IdColumn], source: str) -> list[str]:
    ids = listed(best.index.ids[:3])
    unmatched = [column for column in meant if column.has_files and not column.count]
    if best.may_be_chance or (best.has_numbers and unmatched):
        because = f", since no image is called {unmatched[0].sample[0]!r}" if unmatched else ""
        return [
            f"{source}: the numbers in {best.name!r} are taken for the images' ids ({ids}, …)"
            f"{because}. Check that they count the same way."
        ]
    # A few of them, back from a labelling tool, are what `select` is for.
    from_tool = best.sheet.grid.exported or bookkeeping(best.sheet)
    expected = from_tool and 2 * best.count <= len(best.index.ids)
    if best.has_files and best.index.are_row_numbers and not expected:
        return [
            f"{source}: names such as {best.sample[0]!r} are taken for the images' numbers "
            f"({ids}, …), as `select --pictures` writes them. Check that they count the same way."
        ]
    return []
