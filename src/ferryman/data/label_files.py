"""Give images the labels that a table lists for them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import encode_labels
from ferryman.data.choice import Choice
from ferryman.data.limits import LABEL_FILE_BYTES
from ferryman.data.tables import Sheet, read_sheet

LABEL_WORDS = ("class", "category", "target", "cls", "y", "class_name", "label_name", "class_id")
_ID_WORDS = ("id", "file_name", "filename", "file", "path", "image", "image_id", "image_path")


def is_id_column(column: str) -> bool:
    return column in _ID_WORDS or column.endswith("_file_name")


def check_table_size(source: object, size: int) -> None:
    if size > LABEL_FILE_BYTES:
        raise FerrymanError(
            f"{source} is over the limit of {LABEL_FILE_BYTES:,} bytes for a label file. "
            "Keep only the id and label columns."
        )


def read_labels(
    path: Path, ids: Sequence[str], choice: Choice
) -> tuple[np.ndarray, list[str], list[str]]:
    """Labels for `ids`, their class names, and warnings. Images without a row have no label."""
    try:
        check_table_size(path, path.stat().st_size)
        sheet = read_sheet(path.read_bytes(), str(path), is_id_column)
    except OSError as error:
        raise FerrymanError(
            f"The label file {path} cannot be read: {error.strerror}. Check the path."
        ) from error
    labels = [*map(label_in, sheet.column(required_label_column(sheet, str(path), choice)))]
    rows, warnings = match_rows(sheet, labels, ids, str(path))
    if not any(labels):
        warnings.append(f"{path}: every label is empty. Fill in the label column.")
    return *encode_labels(labels[rows[i]] if i in rows else None for i in range(len(ids))), warnings


def labels_in(sheet: Sheet, source: str, choice: Choice) -> list[str | None] | None:
    """Each row's class, or None if the table has no label column."""
    column = _label_column(sheet, source, choice)
    return None if column is None else [*map(label_in, sheet.column(column))]


def label_in(cell: str) -> str | None:
    cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # A spreadsheet turns the class 3 into 3.0.
    cell = re.sub(r"[\xa0\u202f]", " ", cell)  # They look like spaces.
    return None if cell in ("", "-1") else cell


def required_label_column(sheet: Sheet, source: str, choice: Choice) -> str:
    if (column := _label_column(sheet, source, choice)) is None:
        raise FerrymanError(
            f"{source} has no 'label' column, only {listed(sheet.columns)}. "
            f"Name the one to use with {choice.flag('label_column')}."
        )
    return column


def _label_column(sheet: Sheet, source: str, choice: Choice) -> str | None:
    columns = [column for column in sheet.columns if column and not is_id_column(column)]
    column = choice.pick_label_column(columns, [each for each in columns if each in LABEL_WORDS])
    if column is not None and columns.count(column) > 1:
        raise FerrymanError(f"{source} has two columns called {column!r}. Remove or rename one.")
    return column


def id_column(sheet: Sheet, index: "IdIndex") -> str:
    options = [column for column in sheet.columns if is_id_column(column)]
    # File names identify images more surely than a running number does.
    options.sort(key=lambda column: all(key.isdecimal() for key in sheet.column(column)))
    return max(options, key=lambda c: sum(bool(index.find(key)) for key in sheet.column(c)[:1000]))


def match_rows(
    sheet: Sheet, labels: list[str | None], ids: Sequence[str], source: str
) -> tuple[dict[int, int], list[str]]:
    """Map each image that the table lists to its row there."""
    index = IdIndex(ids)
    keys = sheet.column(id_column(sheet, index))
    rows: dict[int, int] = {}
    strays = []
    for row, (line, key, label) in enumerate(zip(sheet.lines, keys, labels, strict=True)):
        found = index.find(key)
        if not found:
            strays.append(f"line {line} ({key!r})")
        elif len(found) > 1:
            raise FerrymanError(
                f"{source}, line {line}: {key!r} fits {listed(ids[i] for i in found)}. "
                "Write the whole path."
            )
        elif (earlier := rows.get(found[0])) is None or labels[earlier] is None:
            rows[found[0]] = row
        elif label not in (None, labels[earlier]):
            raise FerrymanError(
                f"{source}: line {sheet.lines[earlier]} labels {key!r} as {labels[earlier]!r}, "
                f"and line {line} as {label!r}. Keep one of them."
            )
    if not rows:
        raise FerrymanError(
            f"{source}: no row matches an image: {', '.join(strays[:3]) or 'it has no rows'}. "
            f"The images have ids such as {listed(ids[:3])}. Use those."
        )
    if not strays:
        return rows, []
    return rows, [
        f"{source}: {len(strays):,} rows match no image and are ignored: {', '.join(strays[:10])}."
    ]


class IdIndex:
    """Finds ids from the ways that people write them, trying the stricter ways first."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = [_tidy_path(image_id) for image_id in ids]
        self._tables: dict[Callable, dict[str, list[int]]] = {}

    def find(self, key: str) -> list[int]:
        key = _tidy_path(key)
        if found := self._look_up(str, key):
            return found
        for spelling in (str, str.casefold, _number):
            wanted = "/" + spelling(key)
            for own in (spelling, _without_ending(spelling)):
                found = [
                    i
                    for i in self._look_up(_last_part(own), spelling(key).rpartition("/")[2])
                    if wanted.endswith(stored := "/" + own(self._ids[i])) or stored.endswith(wanted)
                ]
                if found:
                    return found
        return []

    def _look_up(self, spelling: Callable[[str], str], key: str) -> list[int]:
        if spelling not in self._tables:
            self._tables[spelling] = defaultdict(list)
            for i, image_id in enumerate(self._ids):
                self._tables[spelling][spelling(image_id)].append(i)
        return self._tables[spelling].get(key, [])


def _tidy_path(path: str) -> str:
    path = path.encode("utf-8", "backslashreplace").decode()  # As our own files spell such names.
    return re.sub(r"[\\/]+", "/", unicodedata.normalize("NFC", path.strip())).removeprefix("./")


def _number(key: str) -> str:
    """A spreadsheet turns the id 007 into 7 or 7.0."""
    return re.sub(r"(^|/)0*(\d+)([.,]0+)?$", r"\1\2", key)


@cache
def _without_ending(spelling: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: spelling(re.sub(r"\.\w{2,5}$", "", path))


@cache
def _last_part(spelling: Callable[[str], str]) -> Callable[[str], str]:
    return lambda path: spelling(path).rpartition("/")[2]
