"""A table as rows of text: first as a `RawTable`, and once its header is known as a `Table`."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from ferryman.core.columns import is_scalar, text_column
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.tags import TAG_COLUMNS
from ferryman.data.limits import check_table_cells
from ferryman.data.selection import column_key

Row = tuple[int, list[str]]  # A line's number, and its cells.
Records = list[tuple[int, dict[str, Any]]]
FILE_ENDING = (
    r"\.(?i:jpe?g|jpe|jfif|png|webp|bmp|tiff?|gif|p[pgbn]m|avif|jp2|hei[cf]|jxl|dng|dcm|dicom)"
)
_FILE = re.compile(rf"{FILE_ENDING}($|\?)")
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\0"))
LINES_ABOVE_HEADER = 50


class NoHeaderError(FerrymanError):
    """No line of a table names the columns that were looked for."""


@dataclass(frozen=True)
class RawTable:
    """One way to read a file into rows: with one separator, or as one of its worksheets."""

    rows: Callable[[], Iterator[Row]]
    delimiter: str | None = None  # None unless it is delimited text, such as CSV.
    spaced: bool = False  # A list such as `path label`.
    title: str = ""  # Of a worksheet.
    unit: str = "line"  # What a message calls a row.
    keyed: bool = False  # Made of records, so its first row is a header.
    exported: bool = False  # From a labelling tool, so it holds only images and their classes.
    unicode: bool = True
    nested: Collection[str] = ()  # The keys of columns that hold lists, records or bytes.
    checked: Collection[int] = ()  # The entries of an export that someone has looked at.
    extras: dict[int, dict[str, Any]] = field(default_factory=dict)  # An export's other fields.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Table:
    """The rows below the header, without empty ones."""

    headers: list[str]  # As written. Without a header, the columns are numbered from 1.
    lines: list[Any]  # Each row's number, with the title of any further worksheet.
    rows: list[list[str]]
    raw: RawTable
    headed: bool = True

    @cached_property
    def columns(self) -> list[str]:
        """The headers in lower case, with underscores for spaces."""
        return [*map(column_key, self.headers)]

    def column(self, name: str) -> list[str]:
        return self.cells(self.columns.index(name))

    def cells(self, position: int, step: int = 1) -> list[str]:
        return [row[position] if position < len(row) else "" for row in self.rows[::step]]

    def sample(self, position: int) -> list[str]:
        """Up to 2,000 of a column's cells, evenly spread, without the empty ones."""
        return [*filter(None, self.cells(position, max(1, len(self.rows) // 1000)))]

    def has_values(self, position: int) -> bool:
        return any(position < len(row) and row[position] for row in self.rows)

    def where(self, row: int) -> str:
        return f"{self.raw.unit} {self.lines[row]}"

    def called(self, position: int) -> str:
        return self.headers[position] or f"column {position + 1}"

    def other_columns(self, used: Collection[int], rows: Sequence[int]) -> dict[str, np.ndarray]:
        """These rows of every column of scalars, except those at the positions in `used`."""
        extras = [self.raw.extras.get(self.lines[row], {}) for row in rows if self.raw.extras]
        names = dict.fromkeys(name for fields in extras for name in fields)
        columns = {name: text_column(fields.get(name) for fields in extras) for name in names}
        for position, key in enumerate(self.columns):
            is_path = self.raw.exported and key in ("path", "file_name")
            is_padding = not (self.headed and key) and not self.has_values(position)
            is_nested = key in self.raw.nested and key not in TAG_COLUMNS
            if not (position in used or is_nested or is_path or is_padding):
                name, cells = self.called(position), self.cells(position)
                name = f"{name} ({position + 1})" if name in columns else name
                columns[name] = text_column(cells[row] for row in rows)
        return columns


def from_records(records: Records, **more: Any) -> RawTable:
    """A table with one column per key of the records."""
    keys = {key: column_key(key) for key in dict.fromkeys(k for _, r in records for k in r)}
    headers = {column: key for key, column in keys.items()}

    def rows() -> Iterator[Row]:
        yield 0, [*map(cell_text, headers.values())]
        for line, record in records:
            values = {keys[key]: value for key, value in record.items()}
            yield line, [cell_text(values.get(column)) for column in headers]

    nested = {keys[key] for _, r in records for key, value in r.items() if not is_scalar(value)}
    return RawTable(rows, keyed=True, nested=nested, **more)


def table_below(raw: RawTable, header: Row | None, source: str) -> Table:
    """The rows below `header`, or all rows if there is none."""
    above, headers = header or (0, [])
    columns = [*map(column_key, headers)]
    named = next((position for position, column in enumerate(columns) if column), 0)
    lines, rows, width, cells = [], [], 0, 0
    for count, (line, row) in enumerate(raw.rows()):
        check_table_cells(source, count, cells := cells + len(row))
        if line <= above or not any(row):
            continue
        if header and any(row[len(headers) :]):
            raise FerrymanError(
                f"{source}, line {line}: this row has more cells than the header has columns. Put "
                "quotes around values that contain the separator."
            )
        # Files that were joined repeat their header.
        same_start = header and row[named : named + 1] == headers[named : named + 1]
        if not (same_start and all(column_key(a) == b for a, b in zip(row, columns, strict=False))):
            lines.append(line)
            rows.append(row)
            width = max(width, len(row))
    check_table_cells(source, len(rows), len(rows) * max(width, len(headers)))
    return Table(headers or [str(n + 1) for n in range(width)], lines, rows, raw, bool(header))


def named_header(raw: RawTable, is_id_column: Callable[[str], bool]) -> Row | None:
    """The first row that has an id column's name and at least one other cell."""
    for line, cells in first_rows(raw, LINES_ABOVE_HEADER):
        if sum(map(bool, cells)) > 1 and any(is_id_column(column_key(cell)) for cell in cells):
            return line, cells
    return None


def first_rows(raw: RawTable, count: int) -> Iterator[Row]:
    """The first rows that are not empty. They end early at broken quotes."""
    with suppress(FerrymanError if raw.delimiter else ()):  # type: ignore[arg-type]
        yield from (row for row in islice(raw.rows(), count) if any(row[1]))


def start_of(candidates: list[RawTable]) -> str:
    rows = (cells for raw in candidates for _, cells in first_rows(raw, LINES_ABOVE_HEADER))
    return listed(cell[:60] for cell in next(rows, []) if cell) or "nothing"


def cell_text(value: Any) -> str:
    """A cell as text, without padding, invisible characters or a spreadsheet's escapes."""
    text = "" if value is None else str(value)
    if not text.isascii() or "\0" in text:
        text = unicodedata.normalize("NFC", text).translate(_INVISIBLE)
    if not (text := text.strip()).startswith(("=", "'")):
        return text
    if wrapped := re.fullmatch(r'="(.*)"', text):  # How exports keep Excel from seeing a number.
        return wrapped[1]
    # An apostrophe before a formula sign only keeps the cell text, as in our own CSV files.
    return text[1:] if re.match(r"'+(\s*[=+\-@]|[\t\r])", text) else text


def is_file_name(cell: str) -> bool:
    return bool(_FILE.search(cell))


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d*)?", cell))


def mostly(truths: Iterable[bool]) -> bool:
    found = list(truths)
    return 2 * sum(found) > len(found)
