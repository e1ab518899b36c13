"""Each row's class, from one column of a table or from a column for each class."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import SeveralLabelsError
from ferryman.data.choice import (
    LABEL_WORDS,
    USUAL_COLUMNS,
    Choice,
    WhichColumnError,
    column_key,
    split_called,
)
from ferryman.data.folder_names import means_unlabelled
from ferryman.data.grids import is_number
from ferryman.data.id_columns import bookkeeping, is_id_column
from ferryman.data.label_cells import Labels, labels_in_cells
from ferryman.data.tables import Sheet

_FLAG = re.compile(r"(?:(0|false|nan|)|1|true)(?:[.,]0*)?(?:e[-+]?0+)?", re.IGNORECASE)
_NO_CLASSES = re.compile(r"|split|domain|subset|fold|index|unnamed:_\d+|(.*_)?weight")


def label_column(sheet: Sheet, ids: int, source: str, choice: Choice) -> int | None:
    """The column that is asked for, or that its header marks as the labels."""
    columns = [sheet.columns[p] for p in _others(sheet, ids) if not is_id_column(sheet.columns[p])]
    columns = [*filter(None, columns)]
    likely = [column for column in columns if column in LABEL_WORDS]
    if sheet.grid.exported:
        likely = columns
    elif bookkeeping(sheet):
        likely = likely or [column for column in columns if column == "choice"] or columns
    elif not sheet.headed and len(columns) == 1:
        likely = columns
    if (column := choice.pick_label_column(columns, likely)) is None:
        return None
    if columns.count(column) > 1:
        raise FerrymanError(f"{source} has two columns called {column!r}. Remove or rename one.")
    return sheet.columns.index(column)


def no_label_column(sheet: Sheet, source: str, choice: Choice) -> FerrymanError:
    what = "'label' column" if sheet.headed else "header, and so no 'label' column"
    return WhichColumnError(
        f"{source} has no {what}, only {listed(filter(None, sheet.columns), 25)}. "
        f"Name the one to use with {choice.flag('label_column')}. A column for each class must "
        "hold only zeros and ones."
    )


def labels_in(
    sheet: Sheet, ids: int, source: str, choice: Choice, *, required: bool
) -> tuple[Labels | None, list[str]]:
    """With warnings. Only a table that must hold labels is searched for them under any header."""
    others = [p for p in _others(sheet, ids) if not _NO_CLASSES.fullmatch(sheet.columns[p])]
    others = [position for position in others if sheet.has_values(position)]
    flags = {p: hot for p in others if (hot := flags_in(sheet.sample(p))) is not None}
    flags = {p: hot for p in flags if (hot := flags_in(sheet.cells(p))) is not None}
    whole = len(flags) > 1 and bool((np.sum([*flags.values()], axis=0) == 1).all())
    # Among the columns of many classes, `y` or `target` is one more class.
    hidden = whole and len(flags) == len(others) > 2 and choice.label_column is None
    hidden = hidden and not {*USUAL_COLUMNS} & {*sheet.columns}
    if not hidden and (position := label_column(sheet, ids, source, choice)) is not None:
        return labels_in_cells(sheet, position, source)
    rest = [p for p in others if p not in flags and not is_id_column(sheet.columns[p])]
    if whole or (required and len(flags) > 1 and not rest and sheet.headed):
        return _one_hot(sheet, flags, rest, source, choice)
    if not required:
        return None, []
    position = _unnamed(sheet, [p for p in others if not is_id_column(sheet.columns[p])], source)
    if position is None:
        raise no_label_column(sheet, source, choice)
    labels, warnings = labels_in_cells(sheet, position, source)
    return labels, [
        f"{source} has no 'label' column, so the classes are taken from column "
        f"{sheet.called(position)!r}. Name the right one with {choice.flag('label_column')}.",
        *warnings,
    ]


def _others(sheet: Sheet, ids: int) -> list[int]:
    own = bookkeeping(sheet)
    return [
        position
        for position, column in enumerate(sheet.columns)
        if position != ids and column not in own and (sheet.headed or sheet.has_values(position))
    ]


def _unnamed(sheet: Sheet, others: list[int], source: str) -> int | None:
    """The only column that can hold classes. Without a header, words count before numbers."""
    samples = {p: sheet.sample(p) for p in others}
    others = [p for p in others if not (samples[p] and all(map(split_called, samples[p])))]
    if sheet.headed:
        repeats = len(others) == 1 and len({*samples[others[0]]}) < len(samples[others[0]])
        return others[0] if repeats else None
    filled = [[cell for p in others for cell in row[p : p + 1] if cell] for row in sheet.rows]
    if len({*map(len, filled)} - {0}) > 1:
        row = next(row for row, cells in enumerate(filled) if len(cells) > 1)
        remedy = ", or choose a column by its number with --label-column"
        raise SeveralLabelsError(f"{source}, {sheet.where(row)}", filled[row], remedy)
    others = [p for p in others if not all(map(is_number, samples[p]))] or others
    return others[0] if len(others) == 1 else None


def flags_in(cells: Sequence[str]) -> np.ndarray | None:
    """None unless the cells are all zeros and ones."""
    meanings = {}
    for cell in {*cells}:
        if not (flag := _FLAG.fullmatch(cell)):
            return None
        meanings[cell] = flag[1] is None
    return np.fromiter(map(meanings.__getitem__, cells), bool)


def hot_classes(flags: Mapping[str, np.ndarray]) -> Labels:
    """The header of each row's one. pandas puts the name of the column before each class."""
    starts = {name.partition("_")[0] for name in flags}
    dummies = len(starts) == 1 and column_key(*starts) in ("label", *LABEL_WORDS)
    names = [name.partition("_")[2] or name if dummies else name for name in flags]
    classes = [None if means_unlabelled(name) else name for name in names] + [None]
    hot = np.array([*flags.values()])
    return [classes[k] for k in np.where(hot.any(axis=0), hot.argmax(axis=0), -1)]


def _one_hot(
    sheet: Sheet, flags: dict[int, np.ndarray], rest: list[int], source: str, choice: Choice
) -> tuple[Labels, list[str]]:
    names = [sheet.headers[p] if sheet.headed else str(k) for k, p in enumerate(flags)]
    if len({*names}) < len(names):
        raise FerrymanError(f"{source} has two columns for one class. Remove or rename one.")
    flag, counts = choice.flag("label_column"), np.sum([*flags.values()], axis=0)
    if (counts > 1).any():
        row = int((counts > 1).argmax())
        several = [name for name, hot in zip(names, flags.values(), strict=True) if hot[row]]
        remedy = f", or tell one class from the rest by naming its column with {flag}"
        raise SeveralLabelsError(f"{source}, {sheet.where(row)}", several, remedy)
    warnings = []
    if rest:
        warnings.append(
            f"{source}: the classes are taken from the columns {listed(names)}. If they are in "
            f"{listed(map(sheet.called, rest))}, name that column with {flag}."
        )
    if len(blank := np.flatnonzero(counts == 0)):
        warnings.append(
            f"{source}: {len(blank):,} rows have a 1 in none of {listed(names)}, and so no label, "
            f"first {sheet.where(blank[0])}. If they are a class, give it a column."
        )
    return hot_classes(dict(zip(names, flags.values(), strict=True))), warnings
