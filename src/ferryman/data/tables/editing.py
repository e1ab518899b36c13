"""Change the labels in a CSV file that others may edit too, and leave the rest as it is."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from ferryman.core.columns import fill_rows
from ferryman.core.text import as_text
from ferryman.data.selection import Selection
from ferryman.data.tables.csv_file import CsvFile, put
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


class LabelFile(CsvFile):
    """A CSV label file that is open for editing.

    `labels` maps images, by their positions in `ids`, to classes, in the order of the file. `blank`
    are the images that the file lists without a label, and `columns` are its other columns.
    """

    labels: dict[int, str]
    _label: int

    def __init__(
        self, path: Path, ids: Sequence[str], label_column: str | None, root: Path | None = None
    ) -> None:
        self._ids = ids
        self._index = IdIndex.for_table(ids, root, path)
        self._selection = Selection(str(path), label_column=label_column)
        super().__init__(path, f"id,{label_column or 'label'}")

    @property
    def has_labels(self) -> bool:
        return bool(self.labels)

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
        put(row, self._label, str(as_text(name or "")))
        self._meanings[cell_text(row[self._label])] = name

    def _load(self, content: bytes) -> None:
        source = str(self.path)
        table = find_table(content, source, self._index)
        self._check_text(table)
        ids, about_ids = id_column(table, self._index, source, self._selection.label_column)
        # A column is never written to on a guess.
        if (position := label_column(table, ids.position, source, self._selection)) is None:
            raise no_label_column(table, source, self._selection)
        labels = labels_in_cells(table, position, source)[0]
        self._meanings = dict(zip(table.cells(position), labels, strict=True))
        # It refuses the rows that `fit` would refuse.
        matched, about_rows = match_rows(ids, labels, source) if labels else ({}, [])
        self.warnings = [*table_warnings(table, labels, source), *about_ids, *about_rows]
        self._listed: dict[int, list[list[str]]] = defaultdict(list)
        for cells, image in zip(self._adopt(content, table), ids.images.tolist(), strict=True):
            if image >= 0:
                self._listed[image].append(cells)
        self.labels = {image: name for image, row in matched.items() if (name := labels[row])}
        self.columns: dict[str, np.ndarray] = {}
        others = table.other_columns([ids.position, position], [*matched.values()])
        fill_rows(self.columns, len(self._ids), [*matched], others)
        self.blank = [image for image in matched if image not in self.labels]
        self._added, self._width = set[int](), len(table.columns)
        self._id, self._label = ids.position, position
