"""Read CSV, TSV, JSON Lines and xlsx as people and spreadsheets save them."""

import codecs
import csv
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ferryman.core.errors import FerrymanError, listed
from ferryman.data.choice import column_key
from ferryman.data.limits import check_expansion

_Rows = Iterator[tuple[int, list[str]]]  # Line numbers with their cells.
_LINES_ABOVE_HEADER = 50
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\0"))
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


class NoHeaderError(FerrymanError):
    """No line of a table names the columns that were looked for."""


@dataclass(frozen=True)
class Sheet:
    columns: list[str]  # In lower case, with underscores for spaces.
    lines: list[int]
    rows: list[list[str]]
    delimiter: str | None = None  # None unless it is delimited text.

    def column(self, name: str) -> list[str]:
        position = self.columns.index(name)
        return [row[position] if position < len(row) else "" for row in self.rows]


def read_sheet(content: bytes, source: str, is_id_column: Callable[[str], bool]) -> Sheet:
    """Read the rows below the first line that has an id column and another beside it."""
    first_line: list[str] = []
    for delimiter, rows in _interpretations(content, source):
        for _, cells in islice(rows, _LINES_ABOVE_HEADER):
            first_line = first_line or [cell for cell in cells if cell]
            columns = [column_key(cell) for cell in cells]
            if sum(map(bool, columns)) > 1 and any(map(is_id_column, columns)):
                return replace(_sheet(columns, rows, source), delimiter=delimiter)
    raise NoHeaderError(
        f"{source} has no header with an 'id' or 'file_name' column and a 'label' column. It "
        f"starts with {listed(c[:40] for c in first_line) or 'nothing'}. Add such a header."
    )


def _sheet(columns: list[str], rows: _Rows, source: str) -> Sheet:
    body = [(line, row) for line, row in rows if any(row) and column_key(row[0]) != columns[0]]
    for line, row in body:
        if any(row[len(columns) :]):
            raise FerrymanError(
                f"{source}, line {line}: more cells than the header has columns. "
                "Put quotes around values that hold the separator."
            )
    return Sheet(columns, [line for line, _ in body], [row for _, row in body])


def _interpretations(content: bytes, source: str) -> Iterator[tuple[str | None, _Rows]]:
    if content.startswith(b"PK\x03\x04"):
        yield from ((None, rows) for rows in _worksheets(content, source))
    elif content.startswith(b"\xd0\xcf\x11\xe0"):
        raise FerrymanError(f"{source} is an old or locked Excel file. Save it as xlsx or CSV.")
    elif (text := decode_text(content, source)).lstrip().startswith(("{", "[")):
        yield None, _records(_json_records(text, source))
    else:
        yield from ((mark, _delimited(text, mark, source)) for mark in ",;\t|")


def decode_text(content: bytes, source: str) -> str:
    encodings = [encoding for mark, encoding in _MARKS if content.startswith(mark)][:1]
    start = content[:200]
    if not encodings and start.count(0) > len(start) // 4:
        encodings = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8-sig", "cp1252"]:
        try:
            return content.decode(encoding).rstrip("\x1a\x00")
        except UnicodeDecodeError:
            continue
    raise FerrymanError(f"{source} is not text in a known encoding. Save it as UTF-8.")


def _delimited(text: str, delimiter: str, source: str) -> _Rows:
    return ((line, [*map(cell_text, cells)]) for line, cells in raw_rows(text, delimiter, source))


def raw_rows(text: str, delimiter: str, source: str) -> _Rows:
    """With each cell as it was written."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        line = 1
        for cells in reader:
            if reader.line_num > line and lines.tell() == len(text) and text.count('"') % 2:
                raise csv.Error("a quote is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise FerrymanError(f"{source}, line {line}: {error}. Check its quotes.") from error


def _json_records(text: str, source: str) -> list[tuple[int, dict[str, Any]]]:
    records, line = [], 0
    try:
        if text.lstrip().startswith("["):
            return [(n, dict(record)) for n, record in enumerate(json.loads(text), 1)]
        for line, content in enumerate(re.split(r"\r\n?|\n", text), 1):
            if content.strip():
                records.append((line, dict(json.loads(content))))
    except (ValueError, TypeError, RecursionError) as error:
        line = line or getattr(error, "lineno", 1)
        raise FerrymanError(
            f"{source}, line {line}: not a JSON object. Write one object on each line."
        ) from error
    return records


def _records(records: Iterable[tuple[int, dict[str, Any]]]) -> _Rows:
    keyed = [(n, {column_key(k): v for k, v in record.items()}) for n, record in records]
    columns = list(dict.fromkeys(key for _, record in keyed for key in record))
    yield 0, columns
    for line, record in keyed:
        yield line, [cell_text(record.get(column)) for column in columns]


def sheet_from_records(records: list[dict[str, Any]], source: str) -> Sheet:
    rows = _records(enumerate(records, 1))
    return _sheet(next(rows)[1], rows, source)


def _worksheets(content: bytes, source: str) -> Iterator[_Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_expansion(source, sum(m.file_size for m in archive.infolist()), len(content))
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state a wrong size.
            rows = enumerate(sheet.iter_rows(values_only=True), 1)
            yield iter([(line, [cell_text(value) for value in row]) for line, row in rows])
    except FerrymanError:
        raise
    except Exception as error:  # A workbook can be damaged at the zip, XML or cell level.
        raise FerrymanError(
            f"{source} is not a readable xlsx workbook ({error}). Save it again, or as CSV."
        ) from error


def cell_text(value: Any) -> str:
    text = unicodedata.normalize("NFC", "" if value is None else str(value))
    text = text.translate(_INVISIBLE).strip()
    if wrapped := re.fullmatch(r'="(.*)"', text):  # How exports keep Excel from seeing a number.
        return wrapped[1]
    # An apostrophe before a formula sign only keeps the cell text, as in our own CSV files.
    return text[1:] if re.match(r"'+(\s*[=+\-@]|[\t\r])", text) else text
