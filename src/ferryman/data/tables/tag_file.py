"""Change the tags in a CSV file. A new file has a column for each, so a gap means unchecked."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.tags import NO_TAGS, PRESENT, SEPARATOR, UNCHECKED, Tags
from ferryman.core.text import as_text
from ferryman.core.warnings import collecting
from ferryman.data.tables.csv_file import CsvFile, put
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.tags import tag_column, tags_in_cells, tags_in_table


class TagFile(CsvFile):
    """`blank` are the images that the file lists without tags, as a template does."""

    def __init__(
        self, path: Path, ids: Sequence[str], label_column: str | None, root: Path | None
    ) -> None:
        self._ids, self._wanted = ids, label_column
        self._index = IdIndex.for_table(ids, root, path)
        super().__init__(path, f"id,{label_column or 'tags'}")

    @property
    def has_labels(self) -> bool:
        return bool(self.tags.known.any())

    @property
    def names(self) -> list[str]:
        return self.tags.names

    def change(self, images: Mapping[int, Mapping[str, bool]]) -> None:
        """Say of each image which tags it has and lacks."""
        with self._saving():
            if self._is_new:
                del self._rows[self._header][1:]
            for image, stated in images.items():
                if not (rows := [self._cells[n] for n in np.flatnonzero(self._images == image)]):
                    self._rows.append(new := [""] * len(self._rows[self._header]))
                    put(new, self._id, str(as_text(self._ids[image])))
                    rows = [new]
                for row in rows:
                    self._put(row, stated)
            self._load(self._written())
            for image, stated in images.items():
                self._check_read_back(image, stated)

    def rename(self, old: str, new: str) -> None:
        """It also renames the tags of images that are not being labelled."""
        with self._saving():
            if self._listing is not None:
                cells = ["".join(row[self._listing :][:1]).strip() for row in self._cells]
                with collecting():
                    own = tags_in_cells(cells, str(self.path))
                for row, values in zip(self._cells, own.values, strict=True):
                    if (values != UNCHECKED).any():
                        kept = (n for n, v in zip(own.names, values, strict=True) if v == PRESENT)
                        self._put(row, {new if name == old else name: True for name in kept})
            elif new in self._columns:
                raise FerrymanError(f"{new!r} has a column already. Merge the two in {self.path}.")
            else:
                put(self._rows[self._header], self._columns[old], str(as_text(new)))
            self._load(self._written())
            if new not in self.names:
                raise self._bad_name(new)

    def _put(self, row: list[str], stated: Mapping[str, bool]) -> None:
        if self._listing is not None:
            cell = self._separator.join(name for name, has in stated.items() if has)
            return put(row, self._listing, str(as_text(cell or NO_TAGS)))
        for name, has in stated.items():
            if name not in self._columns:
                self._columns[name] = len(header := self._rows[self._header])
                header.append(str(as_text(name)))
                for other in self._rows[self._body :]:
                    other += [""] * (len(header) - len(other)) * bool(other)
            put(row, self._columns[name], str(int(has)))

    def _check_read_back(self, image: int, stated: Mapping[str, bool]) -> None:
        found = dict(zip(self.names, self.tags.values[image] == PRESENT, strict=True))
        for name, has in stated.items():
            if has != found.get(name, None if self._listing is None else False):
                raise self._bad_name(name)

    def _bad_name(self, name: str) -> FerrymanError:
        return FerrymanError(f"{self.path} cannot hold a tag named {name!r}. Choose another name.")

    def _load(self, content: bytes) -> None:
        self._check_text(table := find_table(content, source := str(self.path), self._index))
        ids = id_column(table, self._index, source, self._wanted)[0]
        tags, positions, listing = Tags.unchecked(len(self._ids)), list[int](), None
        self._is_new = not (table.rows or self._wanted) and table.columns == ["id", "tags"]
        if not self._is_new:
            listing = tag_column(table, ids.position, source, self._wanted)
            tags, positions = tags_in_table(table, ids, source, self._wanted)
        self.tags, self._listing, self._id, self._images = tags, listing, ids.position, ids.images
        self._columns = {} if listing is not None else dict(zip(tags.names, positions, strict=True))
        text = "" if listing is None else "".join(table.cells(listing))
        marks = (each for each in "|;," if each in text and "[" not in text)
        self._separator = next(marks, SEPARATOR)
        self.blank = [
            row for row in ids.images.tolist() if row >= 0 and (tags.values[row] < 0).all()
        ]
        self._cells = self._adopt(content, table)
