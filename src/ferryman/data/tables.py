"""A table's rows of text, below its header if it has one."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.choice import column_key
from ferryman.data.grids import Grid, Row
from ferryman.data.limits import check_table_cells
from ferryman.data.table_formats import grids_in

LINES_ABOVE_HEADER = 50


class NoHeaderError(FerrymanError):
    """No line of a table names the columns that were looked for."""


@dataclass(frozen=True)
class Sheet:
    headers: list[str]  # As written. Without a header, the columns are numbered from 1.
    lines: list[Any]  # Numbers, or for a further worksheet words.
    rows: list[list[str]]
    grid: Grid
    headed: bool = True

    @cached_property
    def columns(self) -> list[str]:
        """In lower case, with underscores for spaces."""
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
        return f"{self.grid.unit} {self.lines[row]}"

    def called(self, position: int) -> str:
        return self.headers[position] or f"column {position + 1}"


def read_sheet(content: bytes, source: str, is_id_column: Callable[[str], bool]) -> Sheet:
    """Read the rows below the first line that has an id column and another beside it."""
    grids = grids_in(content, source)
    for grid in grids:
        if not grid.spaced and (header := named_header(grid, is_id_column)):
            return sheet_below(grid, header, source)
    raise NoHeaderError(
        f"{source} has no header with an 'id' or 'file_name' column and a 'label' column. It "
        f"starts with {start_of(grids)}. Add such a header."
    )


def named_header(grid: Grid, is_id_column: Callable[[str], bool]) -> Row | None:
    for line, cells in first_rows(grid, LINES_ABOVE_HEADER):
        if sum(map(bool, cells)) > 1 and any(is_id_column(column_key(cell)) for cell in cells):
            return line, cells
    return None


def first_rows(grid: Grid, count: int) -> Iterator[Row]:
    """Those with content. Quotes that make no sense end them, as under the wrong separator."""
    with suppress(FerrymanError if grid.delimiter else ()):  # type: ignore[arg-type]
        yield from (row for row in islice(grid.rows(), count) if any(row[1]))


def start_of(grids: list[Grid]) -> str:
    rows = (cells for grid in grids for _, cells in first_rows(grid, LINES_ABOVE_HEADER))
    return listed(cell[:60] for cell in next(rows, []) if cell) or "nothing"


def sheet_below(grid: Grid, header: Row | None, source: str) -> Sheet:
    above, headers = header or (0, [])
    columns = [*map(column_key, headers)]
    named = next((position for position, column in enumerate(columns) if column), 0)
    lines, rows, width, cells = [], [], 0, 0
    for count, (line, row) in enumerate(grid.rows()):
        check_table_cells(source, count, cells := cells + len(row))
        if line <= above or not any(row):
            continue
        if header and any(row[len(headers) :]):
            raise FerrymanError(
                f"{source}, line {line}: more cells than the header has columns. "
                "Put quotes around values that hold the separator."
            )
        # Files that were joined repeat their header.
        same_start = header and row[named : named + 1] == headers[named : named + 1]
        if not (same_start and all(column_key(a) == b for a, b in zip(row, columns, strict=False))):
            lines.append(line)
            rows.append(row)
            width = max(width, len(row))
    check_table_cells(source, len(rows), len(rows) * max(width, len(headers)))
    return Sheet(headers or [str(n + 1) for n in range(width)], lines, rows, grid, bool(header))
