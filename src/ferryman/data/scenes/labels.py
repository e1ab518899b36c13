"""Read the labels of scenes, in whichever form they come."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ferryman.core.errors import FerrymanError
from ferryman.data.layouts.common import IMAGE_ENDINGS, VECTOR_ENDINGS, ending
from ferryman.data.scenes.masks import read_masks
from ferryman.data.scenes.points import Points, points_in, points_table, scene_column
from ferryman.data.scenes.scene import Scenes
from ferryman.data.scenes.vectors import read_vectors
from ferryman.data.tables.label_files import label_bytes

_START = 4_096


def read_points(labels: object, scenes: Scenes, label_column: str | None, seed: int) -> Points:
    """The labelled points that lie on the scenes. Areas are sampled."""
    if not isinstance(labels, str | os.PathLike):
        raise FerrymanError(
            "A map needs labels on its scenes. Pass --labels: a table with the columns id, x, y "
            "and label, a file of vectors, or masks. `ferryman label --task map` makes a table."
        )
    if not (path := Path(labels)).exists():
        raise FerrymanError(f"--labels {path} does not exist. Check the path.")
    vectors, masks = _files_in(path)
    if vectors:
        points = read_vectors(vectors, scenes, label_column, seed)
    elif masks:
        points = read_masks(masks, path, scenes, seed)
    elif path.is_dir():
        raise FerrymanError(f"--labels {path} holds neither masks nor vectors. Check the path.")
    else:
        points = points_in(points_table(label_bytes(path), str(path)), path, scenes, label_column)
        _check_agreement(points.take(points.scenes >= 0).labelled(), path, scenes)
    return points.take(points.scenes >= 0).labelled()


def _check_agreement(points: Points, path: Path, scenes: Scenes) -> None:
    first: dict[int, int] = {}
    for row, (key, label) in enumerate(zip(points.keys.tolist(), points.labels, strict=True)):
        if (other := first.setdefault(key, label)) != label:
            (x, y), names = points.places[row].astype(int), points.class_names
            raise FerrymanError(
                f"{path} labels the point ({x}, {y}) of {scenes[points.scenes[row]].id} as both "
                f"{names[other]!r} and {names[label]!r}. Remove one of the rows."
            )


def names_places(labels: object) -> bool:
    """Whether it is a template from `select`, whose ids are such as `north.tif@310,42`."""
    if not (isinstance(labels, str | os.PathLike) and Path(labels).is_file()):
        return False
    with Path(labels).open("rb") as file:
        return bool(re.search(rb"\A[^\n]*\bid\b.*\n.*@\d+,\d+", file.read(_START)))


def lie_on_scenes(labels: object) -> bool:
    """Whether they leave no doubt. A table of tiles may have x and y too, but one row for each."""
    if not isinstance(labels, str | os.PathLike):
        return False
    vectors, masks = _files_in(path := Path(labels))
    if vectors or masks:
        return bool(vectors) or not any(path.rglob("*.json"))  # LabelMe's lie beside the images.
    with suppress(FerrymanError):
        table = points_table(label_bytes(path), str(path))
        position = scene_column(table.columns)
        names = [] if position is None else table.cells(position)
        is_boxes = {"width", "w", "x2", "xmax"} & {*table.columns}
        return len(table.columns) > 3 and 2 * len({*names}) <= len(names) > 0 and not is_boxes
    return False


def _files_in(path: Path) -> tuple[list[Path], list[Path]]:
    """The files of vectors, and the masks."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    files = [each for each in files if each.is_file() and not each.name.startswith(".")]
    masks = [each for each in files if ending(each.name) in IMAGE_ENDINGS]
    return [*filter(_holds_vectors, files)], masks


def _holds_vectors(path: Path) -> bool:
    if ending(path.name) != "json":
        return ending(path.name) in VECTOR_ENDINGS
    with path.open("rb") as file:
        return b'"Feature' in file.read(_START)
