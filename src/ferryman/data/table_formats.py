"""Read CSV, spaced lists, JSON, XML, xlsx and parquet as people and programs save them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.text import decode_text
from ferryman.data import exports
from ferryman.data.grids import Grid, Records, Row, cell_text, grid_of
from ferryman.data.limits import (
    WORKBOOK_BYTES,
    check_table_cells,
    check_table_objects,
    check_table_size,
)
from ferryman.data.spaced_lists import spaced_grids


def grids_in(content: bytes, source: str) -> list[Grid]:
    if content.startswith(b"PK\x03\x04"):
        return _worksheets(content, source)
    if content.startswith(b"PAR1"):
        return [_parquet(content, source)]
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise FerrymanError(f"{source} is an old or locked Excel file. Save it as xlsx or CSV.")
    text, unicode = decode_text(content, source)
    if re.match(r"\s*[{\[]", text):
        grids = [_json(text, source)]
    elif re.match(r"\s*<(\?xml|annotations)", text):
        grids = [exports.from_xml(text, source)]
    else:
        grids = [Grid(partial(_delimited, text, mark, source), mark) for mark in ",;\t|"]
        grids += spaced_grids(partial(_lines, text))
    return [replace(grid, unicode=unicode) for grid in grids]


def _lines(text: str) -> Iterator[str]:
    """With their endings. `StringIO` would take four bytes for each character."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _delimited(text: str, delimiter: str, source: str) -> Iterator[Row]:
    return ((line, [*map(cell_text, cells)]) for line, cells in raw_rows(text, delimiter, source))


def raw_rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    """With each cell as it was written, but for stray spaces around it."""
    padding = re.compile(rf'((?<!")"|(?<![^{delimiter} ])"") +(?=[{delimiter}\r\n]|$)')
    lines = (padding.sub(r"\1", line) if '" ' in line else line for line in _lines(text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        line = 1
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FerrymanError(f"{source}, line {line}: {error}. Check its quotes.") from error


def _json(text: str, source: str) -> Grid:
    check_table_objects(source, text.count("{"))
    check_table_cells(source, 0, text.count(",") + text.count("["))
    records: Records = []
    line = 0
    try:
        # A second object after the first means that there is one on each line.
        whole, end = json.JSONDecoder().raw_decode(text, re.search(r"\S", text).start())  # type: ignore[union-attr]
        if not text[end:].strip():
            return exports.from_json(whole, source)
        for line, content in enumerate(_lines(text), 1):
            if content.strip():
                records.append((line, dict(json.loads(content))))
    except (ValueError, TypeError, RecursionError) as error:
        line = line or getattr(error, "lineno", 1)
        raise FerrymanError(
            f"{source}, line {line}: not a JSON object. Mend the file there, or export it again."
        ) from error
    return grid_of(records)


def _parquet(content: bytes, source: str) -> Grid:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(content))
        facts = file.metadata
        check_table_cells(source, facts.num_rows, facts.num_rows * facts.num_columns)
        return grid_of([*enumerate(file.read().to_pylist(), 1)], unit="row")
    except (pa.ArrowException, OSError) as error:
        raise FerrymanError(f"{source} is damaged ({error}). Write it again.") from error


def _worksheets(content: bytes, source: str) -> list[Grid]:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        with _workbook_damage(source):
            sheet.reset_dimensions()  # Some writers state a wrong size.
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                yield line, [*map(cell_text, row)]

    with _workbook_damage(source):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise FerrymanError(
                    f"{source} is a zip but no xlsx workbook. Unpack it and pass the label file "
                    "inside, or save it as xlsx or CSV."
                )
            size = sum(m.file_size for m in archive.infolist() if "/media/" not in m.filename)
            check_table_size(f"{source}, unpacked,", size, WORKBOOK_BYTES)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return [Grid(partial(rows, sheet), title=sheet.title) for sheet in book.worksheets]


@contextmanager
def _workbook_damage(source: str) -> Iterator[None]:
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # A workbook can be damaged at the zip, XML or cell level.
        raise FerrymanError(
            f"{source} is not a readable xlsx workbook ({cause_of(error)}). Save it again, or as "
            "CSV."
        ) from error
