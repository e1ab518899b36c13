"""Labels as positions in a list of class names. Classes are the same when their names are."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.names import readable
from ferryman.core.spellings import one_spelling_each
from ferryman.core.text import decode_text

UNLABELLED = -1
_NUMBERED = re.compile(r"""\{?(\d+)(?:\s*[:,;=]\s*|[.)]?\s+)(?:- )?(["']?)(.+?)\2[,}]?""")


def class_name(value: Any) -> str | None:
    """The class that a cell or array item names, or None for no label."""
    if isinstance(value, bytes):
        value = decode_text(value, f"The label {value[:40]!r}")[0]
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        value = int(value) if float(value).is_integer() else value
    if value is None or (isinstance(value, int | np.integer) and value == UNLABELLED):
        return None
    return unicodedata.normalize("NFC", readable(str(value))) or None


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names, with whole numbers first and by value."""
    return sorted(names, key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))


def encode_labels(values: Iterable[Any]) -> tuple[np.ndarray, list[str]]:
    """Turn one name, number or None an image into labels and class names."""
    names = [class_name(value) for value in values]
    usual = one_spelling_each(Counter(name for name in names if name is not None))
    classes = natural_order(set(usual.values()))
    position = {None: UNLABELLED} | {name: i for i, name in enumerate(classes)}
    return np.array([position[name and usual[name]] for name in names], dtype=np.int64), classes


def are_signs(values: Iterable[Any]) -> bool:
    """Beside 1 alone, -1 is the other class. Anywhere else it means no label."""
    return {"1" if value == "+1" else value for value in values} in ({-1, 1}, {"-1", "1"})


def relabel(labels: np.ndarray, names: Sequence[str], onto: Sequence[str]) -> np.ndarray:
    """Express labels in another list of classes. A class that it lacks becomes unlabelled."""
    position = {name: i for i, name in enumerate(onto)}
    mapping = [*(position.get(name, UNLABELLED) for name in names), UNLABELLED]
    return np.array(mapping, dtype=np.int64)[labels]


def present_classes(labels: np.ndarray, names: Sequence[str]) -> list[str]:
    return natural_order({names[label] for label in np.unique(labels) if label != UNLABELLED})


def without_numbers(lines: list[str]) -> list[str]:
    """A list of classes in order, also where each line starts with its number, as in "0 apple"."""
    parts = [_NUMBERED.fullmatch(line.strip()) for line in lines]
    named = {int(each[1]): each[3].strip() for each in parts if each}
    first = min(named, default=0)
    counted = first in (0, 1) and sorted(named) == list(range(first, first + len(lines)))
    # In "1 star, 2 stars, 3 stars" the numbers are what tells the classes apart.
    if not counted or (first and len(set(named.values())) < len(lines)):
        return lines
    return [named[number] for number in sorted(named)]


class SeveralLabelsError(FerrymanError):
    def __init__(self, where: str, labels: Sequence[Any], remedy: str = "") -> None:
        super().__init__(
            f"{where} gives one image several labels: {listed(labels)}. Ferryman takes one class "
            f"an image. Keep one label for each{remedy}."
        )


def is_binary(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def hot_positions(rows: np.ndarray, source: str) -> np.ndarray:
    """Where each row of zeros and ones has its one, or -1 if it has none."""
    counts = np.count_nonzero(rows, axis=1)
    if (counts > 1).any():
        row = int((counts > 1).argmax())
        raise SeveralLabelsError(f"{source}, row {row}", np.flatnonzero(rows[row]).tolist())
    return np.where(counts, rows.argmax(axis=1), UNLABELLED)


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def unlisted(values: Sequence[Any], source: str) -> np.ndarray:
    """One-hot vectors as rows of a matrix, or else the one item of each list."""
    lists = [list(v) if is_list(v) else [] if v is None else [v] for v in values]
    widths = {len(items) for items in lists} - {0}
    if len(widths) == 1 and (width := max(widths)) > 1:
        rows = np.array([items or [0] * width for items in lists], dtype=object)
        if rows.ndim == 2 and ((rows == 0) | (rows == 1)).all():
            return rows.astype(np.int8)
    for row, items in enumerate(lists):
        if len(items) > 1 or any(is_list(item) or isinstance(item, dict) for item in items):
            raise SeveralLabelsError(f"{source}, row {row}", items)
    return np.array([items[0] if items else UNLABELLED for items in lists], dtype=object)
