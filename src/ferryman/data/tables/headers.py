"""Find a table's separator, worksheet and header, by looking for the names of the images."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from ferryman.core.errors import listed
from ferryman.data.selection import LABEL_WORDS, USUAL_COLUMNS, column_key
from ferryman.data.tables.formats import raw_tables
from ferryman.data.tables.id_columns import is_id_column, sounds_like_ids
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.table import (
    LINES_ABOVE_HEADER,
    NoHeaderError,
    RawTable,
    Row,
    Table,
    first_rows,
    is_file_name,
    is_number,
    mostly,
    named_header,
    start_of,
    table_below,
)

_ROWS_TRIED = 300


def find_table(content: bytes, source: str, index: IdIndex) -> Table:
    """The table in a label file. Its `raw.warnings` name any part that was left out."""
    candidates = raw_tables(content, source)
    if len(candidates) == 1 and candidates[0].keyed:
        return table_below(candidates[0], next(candidates[0].rows()), source)
    named = [(raw, header) for raw in candidates if (header := _usual_header(raw, index))]
    for raw, header in named:
        table = _below(raw, header, source, lambda cells: _names_an_image(cells, index))
        if not raw.title:
            return table
        ids = (
            cell for column in filter(is_id_column, table.columns) for cell in table.column(column)
        )
        if any(map(index.find, ids)):
            return _with_other_worksheets(table, candidates, source, index)
    tried = [(raw, [*first_rows(raw, _ROWS_TRIED)]) for raw in candidates]
    scored = [(_key_column(rows, index), raw, rows) for raw, rows in tried if _is_table(rows)]
    if not scored:
        for _ in islice(candidates[0].rows(), _ROWS_TRIED):
            pass  # Broken quotes say more than the message below.
        raise NoHeaderError(
            f"{source} is not a table of images and labels. It starts with "
            f"{start_of(candidates)}. Write an image's name and its class on each line."
        )
    (_, position), raw, rows = max(scored, key=lambda each: each[0][0])
    table = _below(raw, _header(rows, position, index), source, lambda cells: any(cells[1:]))
    return _with_other_worksheets(table, candidates, source, index)


def read_table(content: bytes, source: str, is_id_column: Callable[[str], bool]) -> Table:
    """Read the rows below the first line that has an id column and another beside it."""
    candidates = raw_tables(content, source)
    for raw in candidates:
        if not raw.spaced and (header := named_header(raw, is_id_column)):
            return table_below(raw, header, source)
    raise NoHeaderError(
        f"{source} has no header with an 'id' or 'file_name' column and a 'label' column. It "
        f"starts with {start_of(candidates)}. Add such a header."
    )


def _below(
    raw: RawTable, header: Row | None, source: str, may_be_data: Callable[[list[str]], bool]
) -> Table:
    table = table_below(raw, header, source)
    above = first_rows(raw, header[0] if header else 0)
    shown = [
        f"line {n} ({max(row, key=len)[:60]!r})"
        for n, row in above
        if header and n < header[0] and may_be_data(row)
    ]
    message = (
        f"{source}: ignored the text above the header: {', '.join(shown)}. If it holds labels, "
        "move it below the header."
    )
    return _with_warning(table, message) if shown else table


def _names_an_image(cells: list[str], index: IdIndex) -> bool:
    return any(
        is_file_name(cell) or (not is_number(cell) and index.find(cell)) for cell in cells if cell
    )


def _usual_header(raw: RawTable, index: IdIndex) -> Row | None:
    """The first row that names an id column, unless it is data with a class such as `file`."""
    if raw.spaced or not (header := named_header(raw, is_id_column)):
        return None
    cells = [cell for cell in header[1] if not _is_usual(column_key(cell))]
    is_data = (
        _names_an_image(cells, index) if len(header[1]) == 2 else any(map(is_file_name, cells))
    )
    return None if is_data else header


def _is_usual(column: str) -> bool:
    return column in (*USUAL_COLUMNS, *LABEL_WORDS) or sounds_like_ids(column)


def _is_table(rows: list[Row]) -> bool:
    filled = [sum(map(bool, cells)) > 1 for _, cells in rows]
    return mostly(filled) or any(
        wide and any(map(is_file_name, cells))
        for wide, (_, cells) in zip(filled, rows, strict=True)
    )


def _key_column(rows: list[Row], index: IdIndex) -> tuple[tuple[int, int], int]:
    """The score and position of the column that names images best. Words outrank numbers."""
    scores = []
    for position in range(max(len(cells) for _, cells in rows)):
        column = {cells[position] for _, cells in rows if position < len(cells)}
        found = [cell for cell in column if index.find(cell)]
        score = 2 * len(found) - sum(map(is_number, found)), sum(map(is_file_name, column))
        scores.append((score, position))
    return max(scores, key=lambda each: each[0])


def _header(rows: list[Row], position: int, index: IdIndex) -> Row | None:
    """The row above the first that names an image, if it is unlike the rows below."""
    keys = ["".join(cells[position : position + 1]) for _, cells in rows]
    naming = (
        n
        for n, key in enumerate(keys[:LINES_ABOVE_HEADER])
        if is_file_name(key) or (sum(map(bool, rows[n][1])) > 1 and index.find(key))
    )
    start = next(naming, 1)
    below = [cells for _, cells in rows[start:]]

    def is_unlike(n: int) -> bool:
        key, cells = keys[n], rows[n][1]
        alike = any(map(str.isdecimal, key)) and len(key) in map(len, keys[start:])
        recurs = any(a and a == b for row in below for a, b in zip(cells, row, strict=False))
        return not key or not (alike or recurs or is_number(key))

    options = [n for n in range(start) if any(rows[n][1][1:])]
    usual = [n for n in options if any(_is_usual(column_key(cell)) for cell in rows[n][1])]
    if not (found := usual or [n for n in options if is_unlike(n)]):
        return None
    line, cells = rows[found[-1]]
    # R and CelebA give the column of names no header.
    short = position == 0 and below and all(len(row) == len(cells) + 1 for row in below)
    return line, ["", *cells] if short and not sounds_like_ids(column_key(cells[0])) else cells


def _with_other_worksheets(
    table: Table, candidates: list[RawTable], source: str, index: IdIndex
) -> Table:
    """The table, continued by the worksheets that have the same header."""
    title, others = table.raw.title, []
    for raw in (g for g in candidates if g.title != title and any(first_rows(g, 10**6))):
        header = _usual_header(raw, index)
        more = table_below(raw, header, source) if header and table.headed else None
        if more is None or more.columns != table.columns:
            others.append(raw.title)
            continue
        lines = [f"{line} of the sheet {raw.title!r}" for line in more.lines]
        table = replace(table, lines=[*table.lines, *lines], rows=[*table.rows, *more.rows])
    if not others:
        return table
    return _with_warning(
        table,
        f"{source}: the sheet {title!r} is read, but not {listed(others, 25)}. To use the labels "
        "on other sheets, give them the same header.",
    )


def _with_warning(table: Table, message: str) -> Table:
    return replace(table, raw=replace(table.raw, warnings=[*table.raw.warnings, message]))
