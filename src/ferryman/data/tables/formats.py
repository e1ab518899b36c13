"""Read CSV, spaced lists, JSON, XML, xlsx and parquet as people and programs save them."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.text import decode_text
from ferryman.data.limits import (
    WORKBOOK_BYTES,
    check_table_cells,
    check_table_objects,
    check_table_size,
)
from ferryman.data.selection import LABEL_WORDS, USUAL_COLUMNS, split_called
from ferryman.data.tables.exports import from_json, from_xml
from ferryman.data.tables.table import (
    FILE_ENDING,
    RawTable,
    Records,
    Row,
    cell_text,
    from_records,
    is_file_name,
    is_number,
)

_FENCE_BEFORE_JSON = re.compile(r"(?m)^ *```\w*\s*[{\[]")
_COMMENT_BEFORE_JSON = re.compile(r'(?:(?://|/\*|#).*\n)+[\s\[]*\{\s*"')
# A quoted path, whose ending Datumaro puts after the quote; a path up to its ending; or a word.
_PATH_FIRST = re.compile(rf'("[^"]*"\S*|.*?{FILE_ENDING}(?=\s|$)|\S*)\s*(.*)', re.DOTALL)


def raw_tables(content: bytes, source: str) -> list[RawTable]:
    """Every way in which a file might be read as a table. Its format is told by its content."""
    if content.startswith(b"PK\x03\x04"):
        return _worksheets(content, source)
    if content.startswith(b"PAR1"):
        return [_parquet(content, source)]
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise FerrymanError(
            f"{source} is an old or password-protected Excel file. Save it as xlsx or CSV."
        )
    text, unicode = decode_text(content, source)
    if _FENCE_BEFORE_JSON.search(text, 0, 2**12):
        candidates = [_json(_without_fence(text, source), source)]
    elif re.match(r"\s*[{\[]", text) or _COMMENT_BEFORE_JSON.match(text):
        candidates = [_json(text, source)]
    elif re.match(r"\s*<(\?xml|annotations)", text):
        candidates = [from_xml(text, source)]
    else:
        candidates = [RawTable(partial(_delimited, text, mark, source), mark) for mark in ",;\t|"]
        candidates += _spaced_lists(partial(_lines, text))
    return [replace(raw, unicode=unicode) for raw in candidates]


def _lines(text: str) -> Iterator[str]:
    """The lines with their endings. `StringIO` would take four bytes per character."""
    return (line[0] for line in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def _delimited(text: str, delimiter: str, source: str) -> Iterator[Row]:
    return ((line, [*map(cell_text, cells)]) for line, cells in raw_rows(text, delimiter, source))


def raw_rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
    """The rows of delimited text, with each cell as written except for spaces around it."""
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


def _without_fence(text: str, source: str) -> str:
    """The JSON in a Markdown code block, as chat programs give it. Lines keep their numbers."""
    before, *blocks, after = re.split(r"(?m)^ *```.*", text)
    if len(blocks) != 1 or before.strip() or after.strip():
        raise FerrymanError(
            f"{source} is Markdown with JSON inside it. Keep only the JSON, and remove the ``` "
            "lines and any text around them."
        )
    return before + blocks[0]


def _json(text: str, source: str) -> RawTable:
    check_table_objects(source, text.count("{"))
    check_table_cells(source, 0, text.count(",") + text.count("["))
    records: Records = []
    line = 0
    try:
        # A second object after the first means that there is one on each line.
        whole, end = json.JSONDecoder().raw_decode(text, re.search(r"\S", text).start())  # type: ignore[union-attr]
        if not text[end:].strip():
            return from_json(whole, source)
        for line, content in enumerate(_lines(text), 1):
            if content.strip():
                records.append((line, dict(json.loads(content))))
    except (ValueError, TypeError, RecursionError) as error:
        line = line or getattr(error, "lineno", 1)
        raise FerrymanError(
            f"{source}, line {line}: this is not a JSON object. Correct the file there, or export "
            "it again."
        ) from error
    return from_records(records)


def _parquet(content: bytes, source: str) -> RawTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(io.BytesIO(content))
        facts = file.metadata
        check_table_cells(source, facts.num_rows, facts.num_rows * facts.num_columns)
        return from_records([*enumerate(file.read().to_pylist(), 1)], unit="row")
    except (pa.ArrowException, OSError) as error:
        raise FerrymanError(f"{source} is damaged ({error}). Write it again.") from error


def _worksheets(content: bytes, source: str) -> list[RawTable]:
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
                    f"{source} is a zip file, but not an xlsx workbook. Unpack it and pass the "
                    "label file inside, or save it as xlsx or CSV."
                )
            size = sum(m.file_size for m in archive.infolist() if "/media/" not in m.filename)
            check_table_size(f"{source}, unpacked,", size, WORKBOOK_BYTES)
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    return [RawTable(partial(rows, sheet), title=sheet.title) for sheet in book.worksheets]


@contextmanager
def _workbook_damage(source: str) -> Iterator[None]:
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # A workbook can be damaged at the zip, XML or cell level.
        raise FerrymanError(
            f"{source} is not a readable xlsx workbook ({cause_of(error)}). Save it again as xlsx "
            "or CSV."
        ) from error


def _spaced_lists(lines: Callable[[], Iterator[str]]) -> list[RawTable]:
    """Lists such as `path label`, where a path or a class may itself contain spaces."""
    start = [cell_text(line) for line in islice(lines(), 1000) if line.strip()]
    wide = _has_more_columns(start)

    def path_first() -> Iterator[Row]:
        for number, line in enumerate(lines(), 1):
            path, rest = _path_and_rest(cell_text(line))
            yield number, [path, *(rest.split() if wide else [rest.strip('"')])]

    def label_first() -> Iterator[Row]:
        for number, line in enumerate(lines(), 1):
            yield number, cell_text(line).rsplit(maxsplit=1)

    return [RawTable(path_first, spaced=True), RawTable(label_first, spaced=True)]


def _path_and_rest(line: str) -> tuple[str, str]:
    found = _PATH_FIRST.match(line)
    return (found[1].replace('"', ""), found[2]) if found else ("", "")


def _has_more_columns(lines: list[str]) -> bool:
    """Whether the words after a path are several values, and not one class with spaces."""
    header = lines[0].casefold().split() if lines else []
    named = {*header} & {*USUAL_COLUMNS, *LABEL_WORDS} and not any(map(is_file_name, header))
    rests = [_path_and_rest(line)[1].split() for line in lines[1:] or lines]
    return (
        bool(named and len(header) > 2)
        or any(len(words) > 1 and all(map(is_number, words[-2:])) for words in rests)
        or all(len(words) > 1 and split_called(words[-1]) for words in rests)
        or all(len(words) > 1 and re.fullmatch(r"[01]\.\d+", words[-1]) for words in rests)
    )
