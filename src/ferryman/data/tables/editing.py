"""Change the labels in a CSV file that others may edit too, and leave the rest as it is."""

import codecs
import csv
import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ferryman.core.atomic import write_bytes
from ferryman.core.columns import fill_rows
from ferryman.core.errors import FerrymanError
from ferryman.core.locks import held
from ferryman.core.text import as_text, decode_text
from ferryman.data.limits import check_table_size
from ferryman.data.selection import Selection
from ferryman.data.tables.formats import raw_rows
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_columns import (
    label_column,
    label_in,
    labels_in_cells,
    no_label_column,
)
from ferryman.data.tables.label_files import match_rows, table_warnings
from ferryman.data.tables.table import cell_text


def as_stored(name: str) -> str | None:
    """The class that a name becomes once it is written and read again."""
    return label_in(cell_text(as_text(" ".join(name.split()))))


class LabelFile:
    """A CSV label file that is open for editing.

    `labels` maps images, by their positions in `ids`, to classes, in the order of the file. `blank`
    are the images that the file lists without a label, and `columns` are its other columns. If it
    `is_gone`, it was deleted or emptied, and the next change writes all of it again.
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
        self._selection = Selection(str(path), label_column=label_column)
        if path.suffix.lower() in (".xlsx", ".xls", ".json", ".jsonl", ".parquet"):
            raise self._not_text()
        self._seen: bytes | None = None
        self._load(f"id,{label_column or 'label'}\r\n".encode())
        self.refresh()

    def refresh(self) -> bool:
        """Read the file again if another program changed it, and return whether it did."""
        content = b""
        with suppress(FileNotFoundError):
            check_table_size(self.path, self.path.stat().st_size)
            content = self.path.read_bytes()
        self.is_gone = bool(self.labels) and not content.strip()
        if changed := bool(content.strip()) and content != self._seen:
            self._load(content)
        return changed

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the file. Refresh and change it inside this block, as other processes do."""
        real = self.path.resolve()
        with held(real.with_name(f".{real.name}.lock"), wait=True):
            yield

    def change(self, changes: Mapping[int, str | None]) -> None:
        """Set the labels of these images and save the file. None removes a label."""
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

    def rename(self, old: str, new: str, among: Collection[str] | None = None) -> set[str]:
        """Rename a class and save the file, also in rows of images that are not in `ids`.

        It returns the id cells of the changed rows, which as `among` limit a later call to them.
        """
        changed = set()
        with self._saving():
            for row in self._rows[self._body :]:
                cell, key = ("".join(row[place:][:1]) for place in (self._label, self._id))
                meaning = self._meanings.get(cell_text(cell), label_in(cell_text(cell)))
                if meaning == old and (among is None or key in among):
                    self._put(row, new)
                    changed.add(key)
            for image, name in self.labels.items():
                if name == old and any(row[self._id] in changed for row in self._listed[image]):
                    self.labels[image] = new
        return changed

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
            self._seen, self.is_gone = content, False
        except BaseException:
            self._load(self._seen or b"")
            raise

    def _load(self, content: bytes) -> None:
        source = str(self.path)
        table = find_table(content, source, self._index)
        if (delimiter := table.raw.delimiter) is None:
            raise self._not_text()
        ids, about_ids = id_column(table, self._index, source, self._selection.label_column)
        # A column is never written to on a guess.
        if (position := label_column(table, ids.position, source, self._selection)) is None:
            raise no_label_column(table, source, self._selection)
        labels = labels_in_cells(table, position, source)[0]
        self._meanings = dict(zip(table.cells(position), labels, strict=True))
        # It refuses the rows that `fit` would refuse.
        matched, about_rows = match_rows(ids, labels, source) if labels else ({}, [])
        self.warnings = [*table_warnings(table, labels, source), *about_ids, *about_rows]
        text, _ = decode_text(content, source)
        rows = dict(raw_rows(text, delimiter, source))
        self._listed: dict[int, list[list[str]]] = defaultdict(list)
        for line, image in zip(table.lines, ids.images.tolist(), strict=True):
            if image >= 0:
                self._listed[image].append(rows[line])
        self.labels = {image: name for image, row in matched.items() if (name := labels[row])}
        self.columns: dict[str, np.ndarray] = {}
        others = table.other_columns([ids.position, position], [*matched.values()])
        fill_rows(self.columns, len(self._ids), [*matched], others)
        self.blank = [image for image in matched if image not in self.labels]
        self._rows, self._added, self._seen = [*rows.values()], set[int](), content
        self._body = [*rows].index(table.lines[0]) if labels else len(rows)
        self._id, self._label = ids.position, position
        self._width, self._delimiter = len(table.columns), delimiter
        self._ending = "\r\n" if "\r" in text else "\n"
        # Excel needs the mark to take a file for UTF-8 that was in another encoding before.
        self._mark = b"" if text.encode() == content else codecs.BOM_UTF8

    def _not_text(self) -> FerrymanError:
        return FerrymanError(
            f"{self.path} cannot be edited, since it is not a CSV file. Save it as CSV, and pass "
            "that file as --labels."
        )
