"""Add and remove labelled points in a CSV file."""

from pathlib import Path

import numpy as np

from ferryman.core.text import as_text
from ferryman.data.scenes.points import CHOSEN, class_column, points_in, points_table, scene_column
from ferryman.data.scenes.scene import Scenes
from ferryman.data.tables.csv_file import CsvFile, put


class PointFile(CsvFile):
    """`points` are the labelled ones that lie on the scenes. Other rows are left as they are."""

    def __init__(self, path: Path, scenes: Scenes, label_column: str | None) -> None:
        self._scenes, self._wanted = scenes, label_column
        super().__init__(path, f"id,x,y,{label_column or 'label'},{CHOSEN}")

    @property
    def has_labels(self) -> bool:
        return bool(len(self.points))

    @property
    def names(self) -> list[str]:
        return self.points.class_names

    def add(self, scene: int, places: np.ndarray, name: str, chosen: str) -> None:
        """A point replaces one on the same pixel."""
        pixels = np.unique(places.astype(int), axis=0)
        taken = (self._all.places.astype(int)[:, None] == pixels).all(axis=2).any(axis=1)
        with self._saving():
            self._drop(taken & (self._all.scenes == scene))
            if self._positions[CHOSEN] == self._width:
                put(self._rows[self._header], self._width, CHOSEN)
            for x, y in pixels:
                cells = {"id": self._scenes[scene].id, "label": name, CHOSEN: chosen}
                self._rows.append(row := [""] * self._width)
                for key, position in self._positions.items():
                    put(
                        row,
                        position,
                        str(as_text(cells[key]) if key in cells else {"x": x, "y": y}[key]),
                    )
            self._load(self._written())

    def remove(self, scene: int, place: np.ndarray) -> None:
        same = (self._all.places.astype(int) == place.astype(int)).all(axis=1)
        with self._saving():
            self._drop(same & (self._all.scenes == scene))
            self._load(self._written())

    def rename(self, old: str, new: str) -> None:
        with self._saving():
            for row, label in zip(self._cells, self._all.labels, strict=True):
                if label >= 0 and self._all.class_names[label] == old:
                    put(row, self._positions["label"], str(as_text(new)))
            self._load(self._written())

    def _drop(self, which: np.ndarray) -> None:
        gone = {id(self._cells[row]) for row in np.flatnonzero(which)}
        self._rows = [row for row in self._rows if id(row) not in gone]

    def _load(self, content: bytes) -> None:
        self._check_text(table := points_table(content, source := str(self.path)))
        self._all = found = points_in(table, self.path, self._scenes, self._wanted)
        columns, self._width = table.columns, len(table.columns)
        self._positions = {key: [*columns, CHOSEN].index(key) for key in ("x", "y", CHOSEN)}
        self._positions["label"] = class_column(table, source, self._wanted)
        if (position := scene_column(columns)) is not None:
            self._positions["id"] = position
        self.points = found.take(found.scenes >= 0).labelled()
        self._cells = self._adopt(content, table)
