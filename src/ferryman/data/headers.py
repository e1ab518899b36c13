"""Find a table's separator, worksheet and header by where it names the images."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from ferryman.core.errors import listed
from ferryman.data.choice import LABEL_WORDS, USUAL_COLUMNS, column_key
from ferryman.data.grids import Grid, Row, is_file_name, is_number, mostly
from ferryman.data.id_columns import is_id_column, sounds_like_ids
from ferryman.data.id_index import IdIndex
from ferryman.data.table_formats import grids_in
from ferryman.data.tables import (
    LINES_ABOVE_HEADER,
    NoHeaderError,
    Sheet,
    first_rows,
    named_header,
    sheet_below,
    start_of,
)

_ROWS_TRIED = 300


def find_sheet(content: bytes, source: str, index: IdIndex) -> Sheet:
    """What it leaves out of the file is in the warnings of the sheet's grid."""
    grids = grids_in(content, source)
    if len(grids) == 1 and grids[0].keyed:
        return sheet_below(grids[0], next(grids[0].rows()), source)
    named = [(grid, header) for grid in grids if (header := _usual_header(grid, index))]
    for grid, header in named:
        sheet = _below(grid, header, source, lambda cells: _names_an_image(cells, index))
        if not grid.title:
            return sheet
        ids = (
            cell for column in filter(is_id_column, sheet.columns) for cell in sheet.column(column)
        )
        if any(map(index.find, ids)):
            return _with_other_sheets(sheet, grids, source, index)
    tried = [(grid, [*first_rows(grid, _ROWS_TRIED)]) for grid in grids]
    scored = [(_key_column(rows, index), grid, rows) for grid, rows in tried if _is_table(rows)]
    if not scored:
        for _ in islice(grids[0].rows(), _ROWS_TRIED):
            pass  # Broken quotes say more than the message below.
        raise NoHeaderError(
            f"{source} is no table of images and labels. It starts with {start_of(grids)}. Write "
            "an image's name and its class on each line."
        )
    (_, position), grid, rows = max(scored, key=lambda each: each[0][0])
    sheet = _below(grid, _header(rows, position, index), source, lambda cells: any(cells[1:]))
    return _with_other_sheets(sheet, grids, source, index)


def _below(
    grid: Grid, header: Row | None, source: str, may_be_data: Callable[[list[str]], bool]
) -> Sheet:
    sheet = sheet_below(grid, header, source)
    above = first_rows(grid, header[0] if header else 0)
    shown = [
        f"line {n} ({max(row, key=len)[:60]!r})"
        for n, row in above
        if header and n < header[0] and may_be_data(row)
    ]
    said = (
        f"{source}: ignored what lies above the header: {', '.join(shown)}. Move labels below it."
    )
    return _warning(sheet, said) if shown else sheet


def _names_an_image(cells: list[str], index: IdIndex) -> bool:
    return any(
        is_file_name(cell) or (not is_number(cell) and index.find(cell)) for cell in cells if cell
    )


def _usual_header(grid: Grid, index: IdIndex) -> Row | None:
    """A row that names an image is none: its class is called `file`."""
    if grid.spaced or not (header := named_header(grid, is_id_column)):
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
    """How well the best column names images, with words before numbers, and its position."""
    scores = []
    for position in range(max(len(cells) for _, cells in rows)):
        column = {cells[position] for _, cells in rows if position < len(cells)}
        found = [cell for cell in column if index.find(cell)]
        score = 2 * len(found) - sum(map(is_number, found)), sum(map(is_file_name, column))
        scores.append((score, position))
    return max(scores, key=lambda each: each[0])


def _header(rows: list[Row], position: int, index: IdIndex) -> Row | None:
    """It lies above the first row that names an image, and is unlike the rows below."""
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


def _with_other_sheets(sheet: Sheet, grids: list[Grid], source: str, index: IdIndex) -> Sheet:
    """Worksheets with the same header go on with the table, as one for each day does."""
    title, others = sheet.grid.title, []
    for grid in (g for g in grids if g.title != title and any(first_rows(g, 10**6))):
        header = _usual_header(grid, index)
        more = sheet_below(grid, header, source) if header and sheet.headed else None
        if more is None or more.columns != sheet.columns:
            others.append(grid.title)
            continue
        lines = [f"{line} of the sheet {grid.title!r}" for line in more.lines]
        sheet = replace(sheet, lines=[*sheet.lines, *lines], rows=[*sheet.rows, *more.rows])
    if not others:
        return sheet
    return _warning(
        sheet,
        f"{source}: the sheet {title!r} is read, but not {listed(others, 25)}. To use labels from "
        "there, give them the same header.",
    )


def _warning(sheet: Sheet, message: str) -> Sheet:
    return replace(sheet, grid=replace(sheet.grid, warnings=[*sheet.grid.warnings, message]))
