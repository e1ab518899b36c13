"""Labelled points on scenes, and the table `id,x,y,label` that lists them."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import UNLABELLED, encode_labels, present_classes, relabel
from ferryman.core.warnings import warn
from ferryman.data.origin import root_of
from ferryman.data.scenes.scene import Scenes
from ferryman.data.selection import Selection
from ferryman.data.tables.headers import read_table
from ferryman.data.tables.id_columns import IdColumn, sounds_like_ids
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_columns import labels_in_cells, no_label_column
from ferryman.data.tables.label_files import table_warnings
from ferryman.data.tables.table import NoHeaderError, Table

CHOSEN = "chosen"  # The column that says who chose a point, with one of these values.
BY_HAND, PROPOSED, AT_RANDOM = "by hand", "proposed", "at random"
SCENE_WORDS = ("scene", "slide")
CLASS_WORDS = ("class", "category", "class_name", "label_name", "classification", "name", "type")


@dataclass(frozen=True, eq=False)
class Points:
    """Point i lies at `places[i]`, as x and y in pixels, on the scene with the number `scenes[i]`.

    `weights` say how much each counts towards an accuracy, which is 0 if it was chosen to teach.
    The points of one shape share an anchor. If they are only a sample of labelled areas, they are
    `dense`, and any of them may be left out. They are `representative` if those that measure are
    known to stand for the whole scenes.
    """

    scenes: np.ndarray
    places: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    proposed: np.ndarray
    anchors: np.ndarray
    class_names: list[str]
    dense: bool = False
    representative: bool = False

    @classmethod
    def of(
        cls, scenes: Any, places: Any, names: Sequence[Any] | None = None, **more: Any
    ) -> "Points":
        n, places = len(scenes), np.reshape(places, (-1, 2)).astype(float)
        labels, classes = encode_labels([None] * n if names is None else names)
        usual = {"weights": np.ones(n), "proposed": np.zeros(n, bool), "anchors": places}
        return cls(np.asarray(scenes, int), places, labels, class_names=classes, **usual | more)

    def __len__(self) -> int:
        return len(self.scenes)

    def _arrays(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)[:-3]}

    @property
    def keys(self) -> np.ndarray:
        """Numbers that are equal for points on the same pixel."""
        x, y = self.places.astype(np.int64).T
        return (self.scenes << 44) + (y << 22) + x

    def take(self, rows: np.ndarray) -> "Points":
        return replace(self, **{name: values[rows] for name, values in self._arrays().items()})

    def joined(self, unlabelled: "Points") -> "Points":
        theirs = unlabelled._arrays()
        both: Any = {k: np.concatenate([v, theirs[k]]) for k, v in self._arrays().items()}
        return replace(self, **both)

    def on_classes(self, names: list[str]) -> "Points":
        return replace(
            self, labels=relabel(self.labels, self.class_names, names), class_names=names
        )

    def labelled(self) -> "Points":
        kept = self.take(self.labels != UNLABELLED)
        return kept.on_classes(present_classes(kept.labels, kept.class_names))


def points_table(content: bytes, source: str) -> Table:
    try:
        table = read_table(content, source, lambda column: column == "x")
    except NoHeaderError:
        table = None
    if table is None or "y" not in table.columns:
        raise NoHeaderError(
            f"{source} has no columns x and y. Labels for a map are a table with the columns id, "
            "x, y and label, a file of vectors, or masks."
        )
    return table


def scene_column(columns: Sequence[str]) -> int | None:
    named = [p for p, name in enumerate(columns) if sounds_like_ids(name) or name in SCENE_WORDS]
    return min(named, key=lambda position: columns[position] == "id", default=None)


def class_column(table: Table, source: str, label_column: str | None) -> int:
    selection = Selection(source, label_column=label_column)
    columns = [column for column in table.columns if column not in ("x", "y")]
    likely = [column for column in CLASS_WORDS if column in columns][:1]
    if (column := selection.pick_label_column(columns, likely)) is None:
        raise no_label_column(table, source, selection)
    return table.columns.index(column)


def points_in(table: Table, path: Path, scenes: Scenes, label_column: str | None) -> Points:
    """A point for every row. One that names none of the scenes has the scene -1."""
    source = str(path)
    names, warnings = labels_in_cells(table, class_column(table, source, label_column), source)
    warn(*table_warnings(table, names, source), *warnings)
    numbers, places = _scene_numbers(table, path, scenes), _places(table, source)
    sizes = np.array([scene.size for scene in scenes])[numbers]
    outside = ((places < 0) | (places > sizes)).any(axis=1) & (numbers >= 0)
    for row in np.flatnonzero(outside)[:1]:
        scene, (x, y) = scenes[numbers[row]], places[row]
        raise FerrymanError(
            f"{source}, {table.where(row)}: the point ({x:g}, {y:g}) lies outside {scene.id}, "
            f"which has {scene.size[0]:,} × {scene.size[1]:,} pixels. Give x and y in pixels from "
            "the top left corner, or save points in map coordinates as GeoJSON or a GeoPackage."
        )
    chosen = np.array(
        table.column(CHOSEN) if CHOSEN in table.columns else [""] * len(names), object
    )
    teaching = np.isin(chosen, [BY_HAND, PROPOSED])
    centres = np.minimum(np.floor(places), sizes - 1) + 0.5
    random = bool((teaching | (chosen == AT_RANDOM)).all())
    return Points.of(
        numbers,
        centres,
        names,
        weights=1.0 - teaching,
        proposed=chosen == PROPOSED,
        representative=random,
    )


def _scene_numbers(table: Table, path: Path, scenes: Scenes) -> np.ndarray:
    ids, position = scenes.images.ids, scene_column(table.columns)
    if position is None:
        if len(ids) == 1:
            return np.zeros(len(table.rows), int)
        raise FerrymanError(
            f"{path} does not say which scene each point lies on. Add a column id, with names "
            f"such as {ids[0]!r}."
        )
    if not table.rows:
        return np.zeros(0, int)
    column = IdColumn(table, position, IdIndex.for_table(ids, root_of(scenes.images), path))
    if len(ids) == 1 and column.has_numbers and not column.count:  # They number the points.
        return np.zeros(len(table.rows), int)
    lost = np.flatnonzero(column.images < 0)
    names = listed(dict.fromkeys(np.array(table.cells(position), object)[lost]), 3)
    if len(lost) and not column.count:
        raise FerrymanError(
            f"{path}: no row names exactly one scene of {scenes.name}. It has {names}, and the "
            f"scenes have ids such as {listed(ids[:3])}."
        )
    if len(lost):
        warn(f"{path}: ignored {counted(len(lost), 'point')} on other scenes, such as {names}.")
    return column.images.clip(-1)


def _places(table: Table, source: str) -> np.ndarray:
    places = np.empty((len(table.rows), 2))
    for axis, name in enumerate("xy"):
        for row, cell in enumerate(table.column(name)):
            try:
                places[row, axis] = float(cell.replace(",", "."))
            except ValueError:
                places[row, axis] = np.nan
            if not np.isfinite(places[row, axis]):
                raise FerrymanError(
                    f"{source}, {table.where(row)}: {name} is {cell!r}. Give a number of pixels."
                )
    return places
