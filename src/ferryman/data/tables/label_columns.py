"""The class of each row of a table, from one label column or from one column per class."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import (
    MINUS_ONE,
    SeveralLabelsError,
    are_signs,
    class_name,
    one_spelling_each,
)
from ferryman.core.tags import TAG_COLUMNS
from ferryman.data.folder_names import means_unlabelled
from ferryman.data.selection import (
    LABEL_WORDS,
    USUAL_COLUMNS,
    Selection,
    WhichColumnError,
    column_key,
    split_called,
)
from ferryman.data.tables.exports import choices_in
from ferryman.data.tables.id_columns import is_id_column, label_studio_columns
from ferryman.data.tables.table import Table, cell_text, is_number

_FLAG = re.compile(r"(?:(0|false|nan|)|1|true)(?:[.,]0*)?(?:e[-+]?0+)?", re.IGNORECASE)
NO_CLASSES = re.compile(r"|split|domain|subset|fold|index|unnamed:_\d+|(.*_)?weight")
Labels = list[str | None]
_TWO_NUMBERS = ([int, int], [float, float])
_WIDE_NUMBER = re.compile(r"[-\u2212\uff0d]?\d+")  # Also with a typographic minus sign.


class RowLabels(NamedTuple):
    """The class of each row, the positions of the columns that gave it, and warnings."""

    labels: Labels
    positions: list[int]
    warnings: list[str]


def label_column(table: Table, ids: int, source: str, selection: Selection) -> int | None:
    """The position of the column that was asked for, or whose header marks it as labels."""
    columns = [
        table.columns[p]
        for p in _candidate_columns(table, ids)
        if not is_id_column(table.columns[p])
    ]
    columns = [*filter(None, columns)]
    likely = [column for column in columns if column in LABEL_WORDS]
    if table.raw.exported:
        likely = columns
    elif label_studio_columns(table):
        likely = likely or [column for column in columns if column == "choice"] or columns
    elif not table.headed and len(columns) == 1:
        likely = columns
    if (column := selection.pick_label_column(columns, likely)) is None:
        return None
    if columns.count(column) > 1:
        raise FerrymanError(f"{source} has two columns called {column!r}. Remove or rename one.")
    return table.columns.index(column)


def no_label_column(table: Table, source: str, selection: Selection) -> FerrymanError:
    what = "'label' column" if table.headed else "header, and so no 'label' column"
    return WhichColumnError(
        f"{source} has no {what}. Its columns are {listed(filter(None, table.columns), 25)}. Name "
        f"the one to use with {selection.flag('label_column')}. If there is one column per class, "
        "those must hold only zeros and ones."
    )


def labels_in(
    table: Table, ids: int, source: str, selection: Selection, *, required: bool
) -> RowLabels:
    """The class of each row. Only if labels are `required` may a column of any name hold them."""
    others = [
        p for p in _candidate_columns(table, ids) if not NO_CLASSES.fullmatch(table.columns[p])
    ]
    others = [position for position in others if table.has_values(position)]
    flags = {p: hot for p in others if (hot := flags_in(table.sample(p))) is not None}
    flags = {p: hot for p in flags if (hot := flags_in(table.cells(p))) is not None}
    whole = len(flags) > 1 and bool((np.sum([*flags.values()], axis=0) == 1).all())
    # Among the columns of many classes, `y` or `target` is one more class.
    hidden = whole and len(flags) == len(others) > 2 and selection.label_column is None
    hidden = hidden and not {*USUAL_COLUMNS} & {*table.columns}
    if not hidden and (position := label_column(table, ids, source, selection)) is not None:
        labels, warnings = labels_in_cells(table, position, source)
        return RowLabels(labels, [position], warnings)
    rest = [p for p in others if p not in flags and not is_id_column(table.columns[p])]
    if whole or (required and len(flags) > 1 and not rest and table.headed):
        return _one_hot(table, flags, rest, source, selection)
    if not required:
        return RowLabels([None] * len(table.rows), [], [])
    position = _only_possible_column(
        table, [p for p in others if not is_id_column(table.columns[p])], source
    )
    if position is None:
        raise no_label_column(table, source, selection)
    labels, warnings = labels_in_cells(table, position, source)
    guess = (
        f"{source} has no 'label' column, so the classes are taken from column "
        f"{table.called(position)!r}. If that is wrong, name another with "
        f"{selection.flag('label_column')}."
    )
    return RowLabels(labels, [position], [guess, *warnings])


def _candidate_columns(table: Table, ids: int) -> list[int]:
    own = label_studio_columns(table)
    return [
        position
        for position, column in enumerate(table.columns)
        if position != ids and column not in own and (table.headed or table.has_values(position))
    ]


def _only_possible_column(table: Table, others: list[int], source: str) -> int | None:
    """The only column that can hold classes. Without a header, words are preferred to numbers."""
    samples = {p: table.sample(p) for p in others}
    others = [p for p in others if not (samples[p] and all(map(split_called, samples[p])))]
    if table.headed:
        repeats = len(others) == 1 and len({*samples[others[0]]}) < len(samples[others[0]])
        return others[0] if repeats else None
    filled = [[cell for p in others for cell in row[p : p + 1] if cell] for row in table.rows]
    if len({*map(len, filled)} - {0}) > 1:
        row = next(row for row, cells in enumerate(filled) if len(cells) > 1)
        remedy = ", or choose a column by its number with --label-column"
        raise SeveralLabelsError(f"{source}, {table.where(row)}", filled[row], remedy)
    others = [p for p in others if not all(map(is_number, samples[p]))] or others
    return others[0] if len(others) == 1 else None


def flags_in(cells: Sequence[str]) -> np.ndarray | None:
    """The cells as booleans, or None unless they are all zeros and ones."""
    meanings = {}
    for cell in {*cells}:
        if not (flag := _FLAG.fullmatch(cell)):
            return None
        meanings[cell] = flag[1] is None
    return np.fromiter(map(meanings.__getitem__, cells), bool)


def hot_classes(flags: Mapping[str, np.ndarray]) -> Labels:
    """Each row's class, from the header of its 1, without a prefix such as pandas' `label_`."""
    starts = {name.partition("_")[0] for name in flags}
    dummies = len(starts) == 1 and column_key(*starts) in ("label", *LABEL_WORDS)
    names = [name.partition("_")[2] or name if dummies else name for name in flags]
    classes = [None if means_unlabelled(name) else name for name in names] + [None]
    hot = np.array([*flags.values()])
    return [classes[k] for k in np.where(hot.any(axis=0), hot.argmax(axis=0), -1)]


def _one_hot(
    table: Table, flags: dict[int, np.ndarray], rest: list[int], source: str, selection: Selection
) -> RowLabels:
    names = [table.headers[p] if table.headed else str(k) for k, p in enumerate(flags)]
    if len({*names}) < len(names):
        raise FerrymanError(f"{source} has two columns for one class. Remove or rename one.")
    flag, counts = selection.flag("label_column"), np.sum([*flags.values()], axis=0)
    if (counts > 1).any():
        row = int((counts > 1).argmax())
        several = [name for name, hot in zip(names, flags.values(), strict=True) if hot[row]]
        remedy = f", or separate one class from the rest by naming its column with {flag}"
        raise SeveralLabelsError(f"{source}, {table.where(row)}", several, remedy)
    warnings = []
    if rest:
        warnings.append(
            f"{source}: the classes are taken from the columns {listed(names)}. If they are in "
            f"{listed(map(table.called, rest))}, name that column with {flag}."
        )
    if len(blank := np.flatnonzero(counts == 0)):
        warnings.append(
            f"{source} has {counted(len(blank), 'row')} with a 1 in none of {listed(names)}, and "
            f"so without a label. The first is {table.where(blank[0])}. If such rows form a "
            "class, give it a column."
        )
    return RowLabels(hot_classes(dict(zip(names, flags.values(), strict=True))), [*flags], warnings)


def label_in(cell: str) -> str | None:
    """The class that a cell names, or None for no label."""
    if _WIDE_NUMBER.fullmatch(cell):
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # A spreadsheet turns the class 3 into 3.0.
    cell = re.sub(r"[\xa0\u202f]", " ", cell)  # They look like spaces.
    return None if cell in ("", "-1") else cell


def labels_in_cells(table: Table, position: int, source: str) -> tuple[Labels, list[str]]:
    """The class in each cell of a column, and warnings. A cell with several is refused."""
    cells = table.cells(position)
    distinct = [cell for cell in dict.fromkeys(cells) if cell]

    def where(cell: str) -> str:
        return f"{source}, {table.where(cells.index(cell))}"

    lists = {cell: items for cell in distinct if (items := items_in(cell)) is not None}
    widths = {len(items) for items in lists.values()}
    one_hot = len(lists) == len(distinct) and len(widths) == 1 and max(widths) > 1
    one_hot = one_hot and all(item in (0, 1) for items in lists.values() for item in items)
    if not (one_hot or table.raw.keyed):
        lists = _unambiguous_lists(lists, len(lists) == len(distinct))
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
    warnings = _check_joined_classes(classes, table.columns[position], where)
    if broken := next((cell for cell in classes.values() if "\n" in cell), None):
        raise FerrymanError(
            f"{where(broken)}: the class {broken[:60]!r} runs over several lines, so it may "
            "include other rows by mistake. Check its quotes."
        )
    return [meanings[cell] for cell in cells], warnings


def items_in(cell: str) -> list[Any] | None:
    """The items of a list as JSON, Python or NumPy print it. None for plain text."""
    if re.fullmatch(r"\[[\d.\s]+\]", cell):
        cell = f"[{','.join(cell[1:-1].split())}]"
    if not (cell.startswith(("[", "{")) and cell.endswith(("]", "}"))):
        return None
    try:
        value = ast.literal_eval(cell)
        return choices_in(value) if isinstance(value, list | dict) else None
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _unambiguous_lists(lists: dict[str, list[Any]], all_are_lists: bool) -> dict[str, list[Any]]:
    """The cells that are surely lists. `[0, 10]` may be a range, and `[1]` a plain name."""
    pairs = [items for items in lists.values() if [*map(type, items)] in _TWO_NUMBERS]
    if len(pairs) == len(lists) > 1 and all(a[1] <= b[0] for a, b in pairwise(sorted(pairs))):
        return {}
    return {
        cell: items
        for cell, items in lists.items()
        if all_are_lists or items[1:] or re.search("['\"]", cell)
    }


def _check_joined_classes(
    classes: dict[str, str], column: str, where: Callable[[str], str]
) -> list[str]:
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
            if mark != " " or numbers or joined[1:] or column in TAG_COLUMNS:
                remedy = ", or join the words with '+' if they name one class"
                raise SeveralLabelsError(where(classes[name]), split[name], remedy)
            warnings.append(
                f"{where(classes[name])}: {name!r} is read as one class, although its parts are "
                "classes too. If they are tags, pass --task tags."
            )
    return warnings
