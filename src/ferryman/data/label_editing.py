"""Change labels in a CSV file that others may edit too, and leave all else in it as it is."""

import codecs
import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from ferryman.core.atomic import write_bytes
from ferryman.core.csv_files import as_text
from ferryman.core.errors import FerrymanError
from ferryman.core.text import decode_text
from ferryman.data.choice import Choice
from ferryman.data.grids import cell_text
from ferryman.data.headers import find_sheet
from ferryman.data.id_columns import id_column
from ferryman.data.id_index import IdIndex
from ferryman.data.label_cells import label_in, labels_in_cells
from ferryman.data.label_columns import label_column, no_label_column
from ferryman.data.label_files import match_rows, sheet_warnings
from ferryman.data.limits import check_table_size
from ferryman.data.table_formats import raw_rows


def as_stored(name: str) -> str | None:
    """The class that a name becomes once it is written and read again."""
    return label_in(cell_text(as_text(" ".join(name.split()))))


class LabelFile:
    """`labels` maps images, by their positions in `ids`, to classes, in the file's order.

    `blank` are the images that it lists without a label.
    """

    labels: dict[int, str]
    _rows: list[list[str]]  # Every line of the file. Those from `_body` on are below the header.
    _body: int
    _label: int

    def __init__(
        self, path: Path, ids: Sequence[str], label_column: str | None, root: Path | None = None
    ) -> None:
        self.path, self._ids = path, ids
        self._index = IdIndex.for_table(ids, root, path)
        self._choice = Choice(str(path), label_column=label_column)
        if path.suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl", ".parquet"):
            raise self._not_text()
        self._seen: bytes | None = None
        self._load(f"id,{label_column or 'label'}\r\n".encode())
        self.refresh()

    def refresh(self) -> bool:
        """Take in what another program has written. A file that is gone is written anew."""
        with suppress(FileNotFoundError):
            check_table_size(self.path, self.path.stat().st_size)
            if (content := self.path.read_bytes()).strip() and content != self._seen:
                self._load(content)
                return True
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Refresh and change inside this block, since another process may be doing the same."""
        real = self.path.resolve()
        with FileLock(real.with_name(f".{real.name}.lock")):
            yield

    def change(self, changes: Mapping[int, str | None]) -> None:
        with self._saving():
            for image, name in changes.items():
                if name is not None and image not in self._listed:
                    self._rows.append(row := [""] * self._width)
                    row[self._id], self._listed[image] = str(as_text(self._ids[image])), [row]
                    self._added.add(image)
                for row in self._listed.get(image, ()):
                    self._put(row, name)
                if name is not None:
                    self.labels[image] = name
                    continue
                self.labels.pop(image, None)
                if image in self._added:
                    self._added.remove(image)
                    self._rows.remove(*self._listed.pop(image))

    def rename(self, old: str, new: str) -> None:
        """Also in the rows of images that are not among `ids`."""
        with self._saving():
            for row in self._rows[self._body :]:
                cell = cell_text("".join(row[self._label :][:1]))
                if self._meanings.get(cell, label_in(cell)) == old:
                    self._put(row, new)
            self.labels = {i: new if name == old else name for i, name in self.labels.items()}

    def _put(self, row: list[str], name: str | None) -> None:
        row += [""] * (self._label + 1 - len(row))
        row[self._label] = str(as_text(name or ""))
        self._meanings[cell_text(row[self._label])] = name

    @contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
            text = io.StringIO()
            csv.writer(text, delimiter=self._delimiter, lineterminator=self._ending).writerows(
                self._rows
            )
            content = self._mark + text.getvalue().encode("utf-8", "backslashreplace")
            write_bytes(self.path.resolve(), content)
            self._seen = content
        except BaseException:
            self._load(self._seen or b"")
            raise

    def _load(self, content: bytes) -> None:
        source = str(self.path)
        sheet = find_sheet(content, source, self._index)
        if (delimiter := sheet.grid.delimiter) is None:
            raise self._not_text()
        ids, doubts = id_column(sheet, self._index, source, self._choice.label_column)
        # A column is never written to on a guess.
        if (position := label_column(sheet, ids.position, source, self._choice)) is None:
            raise no_label_column(sheet, source, self._choice)
        labels = labels_in_cells(sheet, position, source)[0]
        self._meanings = dict(zip(sheet.cells(position), labels, strict=True))
        # It refuses the rows that `fit` would refuse.
        matched, strays = match_rows(ids, labels, source) if labels else ({}, [])
        self.warnings = [*sheet_warnings(sheet, labels, source), *doubts, *strays]
        text, _ = decode_text(content, source)
        rows = dict(raw_rows(text, delimiter, source))
        self._listed: dict[int, list[list[str]]] = defaultdict(list)
        for line, image in zip(sheet.lines, ids.images.tolist(), strict=True):
            if image >= 0:
                self._listed[image].append(rows[line])
        self.labels = {image: name for image, row in matched.items() if (name := labels[row])}
        self.blank = [image for image in matched if image not in self.labels]
        self._rows, self._added, self._seen = [*rows.values()], set[int](), content
        self._body = [*rows].index(sheet.lines[0]) if labels else len(rows)
        self._id, self._label = ids.position, position
        self._width, self._delimiter = len(sheet.columns), delimiter
        self._ending = "\r\n" if "\r" in text else "\n"
        # Excel needs the mark to take a file for UTF-8 that was in another encoding before.
        self._mark = b"" if text.encode() == content else codecs.BOM_UTF8

    def _not_text(self) -> FerrymanError:
        return FerrymanError(
            f"{self.path} cannot be written to, since it is no CSV file. Save it as CSV, and pass "
            "that as --labels."
        )
