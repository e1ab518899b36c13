"""The class that a cell names, and cells that name several."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import SeveralLabelsError, are_signs, class_name
from ferryman.core.spellings import MINUS_ONE, one_spelling_each
from ferryman.data.exports import choices_in
from ferryman.data.grids import cell_text, is_number
from ferryman.data.tables import Sheet

Labels = list[str | None]
_TWO_NUMBERS = ([int, int], [float, float])
_WIDE_NUMBER = re.compile(r"[-\u2212\uff0d]?\d+")  # Also with a typographic minus sign.
_PLURALS = ("labels", "tags", "classes", "categories", "targets")


def label_in(cell: str) -> str | None:
    if _WIDE_NUMBER.fullmatch(cell):
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # A spreadsheet turns the class 3 into 3.0.
    cell = re.sub(r"[\xa0\u202f]", " ", cell)  # They look like spaces.
    return None if cell in ("", "-1") else cell


def labels_in_cells(sheet: Sheet, position: int, source: str) -> tuple[Labels, list[str]]:
    cells = sheet.cells(position)
    distinct = [cell for cell in dict.fromkeys(cells) if cell]

    def where(cell: str) -> str:
        return f"{source}, {sheet.where(cells.index(cell))}"

    lists = {cell: items for cell in distinct if (items := _items(cell)) is not None}
    widths = {len(items) for items in lists.values()}
    one_hot = len(lists) == len(distinct) and len(widths) == 1 and max(widths) > 1
    one_hot = one_hot and all(item in (0, 1) for items in lists.values() for item in items)
    if not (one_hot or sheet.grid.keyed):
        lists = _beyond_doubt(lists, len(lists) == len(distinct))
    meanings = {cell: label_in(cell) for cell in ("", *distinct)}
    for cell, items in lists.items():
        items = [k for k, hot in enumerate(items) if hot] if one_hot else items
        if any(isinstance(item, dict) for item in items):
            raise FerrymanError(
                f"{where(cell)} holds {cell[:60]!r}, which is not the class of a whole image. "
                "Export classes, or choose another column with --label-column."
            )
        if len(items) > 1:
            raise SeveralLabelsError(where(cell), items)
        meanings[cell] = label_in(cell_text(class_name(items[0]))) if items else None
    # A few words among the numbers, such as n/a, do not make -1 mean "no label".
    numbers = {cell: label_in(cell) or MINUS_ONE for cell in distinct}
    numbers = {cell: name for cell, name in numbers.items() if re.fullmatch(r"[-+]?\d+", name)}
    if are_signs(numbers.values()):
        meanings |= {cell: name.lstrip("+") for cell, name in numbers.items()}
    usual = one_spelling_each(Counter(filter(None, map(meanings.get, cells))))
    meanings = {cell: name and usual[name] for cell, name in meanings.items()}
    classes = {name: cell for cell, name in meanings.items() if name}
    warnings = _check_joined(classes, sheet.columns[position], where)
    if broken := next((cell for cell in classes.values() if "\n" in cell), None):
        raise FerrymanError(
            f"{where(broken)}: the class {broken[:60]!r} runs over several lines, so it may have "
            "swallowed other rows. Check its quotes."
        )
    return [meanings[cell] for cell in cells], warnings


def _items(cell: str) -> list[Any] | None:
    """What a list holds, as JSON, Python or NumPy print it. None for plain text."""
    if re.fullmatch(r"\[[\d.\s]+\]", cell):
        cell = f"[{','.join(cell[1:-1].split())}]"
    if not (cell.startswith(("[", "{")) and cell.endswith(("]", "}"))):
        return None
    try:
        value = ast.literal_eval(cell)
        return choices_in(value) if isinstance(value, list | dict) else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _beyond_doubt(lists: dict[str, list[Any]], all_are_lists: bool) -> dict[str, list[Any]]:
    """`[0, 10]` may be a range, and `[1]` among plain names is one of them."""
    pairs = [items for items in lists.values() if [*map(type, items)] in _TWO_NUMBERS]
    if len(pairs) == len(lists) > 1 and all(a[1] <= b[0] for a, b in pairwise(sorted(pairs))):
        return {}
    return {
        cell: items
        for cell, items in lists.items()
        if all_are_lists or items[1:] or re.search("['\"]", cell)
    }


def _check_joined(classes: dict[str, str], column: str, where: Callable[[str], str]) -> list[str]:
    """Refuse a class such as `cat|dog`, whose parts are classes of their own.

    One `red fox` beside `red` and `fox` may be chance, so it only gets a warning.
    """
    warnings = []
    for mark in "|;, ":
        split = {name: [*map(str.strip, name.split(mark))] for name in classes if mark in name}
        known = {*classes}
        # Words recur in the names of classes, but hardly among tags or between bars.
        if (mark == "|" or column == "tags") and len({n.count(mark) for n in classes}) > 1:
            counts = Counter(part for parts in split.values() for part in parts)
            known |= {part for part, count in counts.items() if count > 1}
        joined = [
            name
            for name, parts in split.items()
            if (mark == " " and all(map(str.isdecimal, parts)))
            or known >= {*parts}
            or (mark in "|;" and classes.keys() & parts[1:])
            if not is_number(name)  # 1,5 is one and a half.
        ]
        for name in joined:
            numbers = name.replace(" ", "").isdecimal()
            if mark != " " or numbers or joined[1:] or column in _PLURALS:
                remedy = ", or join with '+' those that make one class"
                raise SeveralLabelsError(where(classes[name]), split[name], remedy)
            warnings.append(
                f"{where(classes[name])}: {name!r} is read as one class, though its parts are "
                "classes too. Ferryman does not take several labels an image."
            )
    return warnings
