"""A CSV file that is open for editing. Others may edit it too, and its layout is left as it is."""

import codecs
import csv
import io
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.locks import held
from ferryman.core.text import decode_text
from ferryman.data.layouts.common import IMAGE_ENDINGS, VECTOR_ENDINGS, ending
from ferryman.data.limits import check_table_size
from ferryman.data.tables.formats import raw_rows
from ferryman.data.tables.table import Table

_OTHER_FORMATS = {"xlsx", "xls", "json", "jsonl", "parquet", *VECTOR_ENDINGS, *IMAGE_ENDINGS}


class CsvFile(ABC):
    """`content` is what was last read or written.

    If the file `is_gone`, it was deleted or emptied, and the next change writes all of it again.
    """

    content: bytes
    _rows: list[list[str]]  # Every line of the file. Those from `_body` on are below the header.
    _body: int

    def __init__(self, path: Path, header: str) -> None:
        self.path = path
        if ending(path.name) in _OTHER_FORMATS:
            raise self._not_text()
        self._load(f"{header}\r\n".encode())
        self.refresh()

    @abstractmethod
    def _load(self, content: bytes) -> None:
        """Interpret the file, and `_adopt` it once nothing is wrong with it."""

    @property
    @abstractmethod
    def has_labels(self) -> bool: ...

    def refresh(self) -> bool:
        """Read the file again if another program changed it, and return whether it did."""
        content = b""
        with suppress(FileNotFoundError):
            check_table_size(self.path, self.path.stat().st_size)
            content = self.path.read_bytes()
        self.is_gone = self.has_labels and not content.strip()
        if changed := bool(content.strip()) and content != self.content:
            self._load(content)
        return changed

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the file. Refresh and change it inside this block, as other processes do."""
        real = self.path.resolve()
        with held(real.with_name(f".{real.name}.lock"), wait=True):
            yield

    def restore(self, content: bytes) -> None:
        with self._saving():
            self._load(content)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        before = self.content
        try:
            yield
            write_bytes(self.path.resolve(), content := self._written())
            self.content, self.is_gone = content, False
        except BaseException:
            self._load(before)
            raise

    def _written(self) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._delimiter, lineterminator=self._ending)
        writer.writerows(self._rows)
        return self._mark + text.getvalue().encode("utf-8", "backslashreplace")

    @property
    def _header(self) -> int:
        return max(n for n, row in enumerate(self._rows[: self._body]) if any(row))

    def _check_text(self, table: Table) -> None:
        if table.raw.delimiter is None:
            raise self._not_text()

    def _adopt(self, content: bytes, table: Table) -> list[list[str]]:
        """It returns the editable cells of each of the table's rows."""
        text, self._delimiter = decode_text(content, str(self.path))[0], table.raw.delimiter or ","
        rows = dict(raw_rows(text, self._delimiter, str(self.path)))
        self._rows, self.content = [*rows.values()], content
        self._body = [*rows].index(table.lines[0]) if table.rows else len(rows)
        self._ending = "\r\n" if "\r" in text else "\n"
        # Excel needs the mark to take a file for UTF-8 that was in another encoding before.
        self._mark = b"" if text.encode() == content else codecs.BOM_UTF8
        return [rows[line] for line in table.lines]

    def _not_text(self) -> FerrymanError:
        return FerrymanError(
            f"{self.path} cannot be edited, since it is not a CSV file. Save it as CSV, and pass "
            "that file as --labels."
        )


def put(row: list[str], position: int, cell: str) -> None:
    row += [""] * (position + 1 - len(row))
    row[position] = cell
