"""Tags from a column of lists, from delimited cells, or from one column of 0 and 1 per tag."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.columns import Columns, fill_rows
from ferryman.core.errors import FerrymanError, cause_of, counted, listed
from ferryman.core.labels import class_name, natural_order, one_spelling_each
from ferryman.core.samples import Samples
from ferryman.core.tags import ABSENT, NO_TAGS, PRESENT, TAG_COLUMNS, UNCHECKED, Tags
from ferryman.core.warnings import warn
from ferryman.data.selection import LABEL_WORDS, Selection, column_key
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import IdColumn, id_column, is_id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_columns import NO_CLASSES, items_in, label_column, label_in
from ferryman.data.tables.label_files import label_bytes, match_rows, table_warnings
from ferryman.data.tables.table import Table, cell_text

_FLAGS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), PRESENT),
    **dict.fromkeys(("0", "false", "no", "n"), ABSENT),
    **dict.fromkeys(("", "?", "nan", "na", "n/a"), UNCHECKED),
}
_NOTHING = (NO_TAGS, "no tags", "-")
_CLEARLY_SEVERAL = 0.05  # Of the labelled images. Fewer are likelier to be slips.


def flags_of(cells: Sequence[str]) -> np.ndarray | None:
    """The cells as present, absent or unchecked, or None if they hold anything else."""
    meanings = {cell: _FLAGS.get((label_in(cell) or "").casefold()) for cell in set(cells)}
    if None in meanings.values():
        return None
    return np.array([meanings[cell] for cell in cells], np.int8)


def tags_in_cells(cells: Sequence[str], source: str) -> Tags:
    """A cell lists all of an image's tags, so the others are absent. An empty one says nothing."""
    distinct = [*filter(None, dict.fromkeys(cells))]
    lists = {cell: items for cell in distinct if (items := items_in(cell)) is not None}
    if hot := _multi_hot([*lists.values()] if len(lists) == len(distinct) else []):
        rows = [lists.get(cell, [UNCHECKED] * hot) for cell in cells]
        return Tags(np.array(rows, np.int8), [*map(str, range(hot))])
    mark = separator_of([cell for cell in distinct if cell not in lists], source)
    named = {
        cell: _names(lists[cell] if cell in lists else cell.split(mark), source)
        for cell in distinct
    }
    usual = one_spelling_each(Counter(name for cell in cells for name in named.get(cell, ())))
    columns = {name: n for n, name in enumerate(natural_order({*usual.values()}))}
    values = np.full((len(cells), len(columns)), UNCHECKED, np.int8)
    for row, cell in enumerate(cells):
        if cell:
            values[row] = ABSENT
            values[row, [columns[usual[name]] for name in named[cell]]] = PRESENT
    return Tags(values, [*columns], listed=True)


def _multi_hot(lists: list[list]) -> int:
    """The width of these lists if they are rows of zeros and ones, and otherwise 0."""
    widths = {*map(len, lists)}
    is_hot = len(widths) == 1 and all(item in (-1, 0, 1) for items in lists for item in items)
    return max(widths) if is_hot and max(widths) > 1 else 0


def separator_of(cells: Collection[str], source: str) -> str:
    """Spaces separate tags only if nothing else does, and the same words recur."""
    if mark := next((each for each in "|;,\n" if any(each in cell for cell in cells)), None):
        return mark
    words = Counter(word for cell in cells for word in {*cell.split()})
    if sum(count > 1 for count in words.values()) < 2:
        return "|"
    warn(f"{source}: each word is read as a tag. If tags have several words, separate them with |.")
    return " "


def _names(items: list, source: str) -> list[str]:
    if any(isinstance(item, dict) for item in items):
        raise FerrymanError(f"{source} holds shapes, and not tags of whole images. Export tags.")
    names = (label_in(cell_text(class_name(item))) for item in items)
    return [name for name in names if name and name.casefold() not in _NOTHING]


def flag_columns(columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Those that hold only zeros, ones and gaps, and are not about something else."""
    keys = {name: column_key(name) for name in columns}
    wanted = (n for n, key in keys.items() if not (NO_CLASSES.fullmatch(key) or is_id_column(key)))
    return {name: found for name in wanted if (found := flags_of(columns[name])) is not None}


def tag_column(table: Table, ids: int, source: str, wanted: str | None) -> int | None:
    """The column that lists each image's tags, or None if each tag has a column."""
    if wanted is None and not table.raw.exported:
        listing = [name for name in (*TAG_COLUMNS, "label", *LABEL_WORDS) if name in table.columns]
        if listing and flags_of(table.column(listing[0])) is None:
            return table.columns.index(listing[0])
        if len(_flags_in(table, ids)) > len(listing):
            return None
    position = label_column(table, ids, source, Selection(source, label_column=wanted))
    others = [p for p in range(len(table.columns)) if p != ids]
    return others[0] if position is None and len(others) == 1 else position


def _flags_in(table: Table, ids: int) -> dict[str, np.ndarray]:
    named = {header: table.cells(p) for p, header in enumerate(table.headers) if p != ids}
    return flag_columns(named)


def tags_in_table(
    table: Table, ids: IdColumn, source: str, wanted: str | None
) -> tuple[Tags, list[int]]:
    """The tags of each image of the index, and the positions of the columns that gave them."""
    if (position := tag_column(table, ids.position, source, wanted)) is None:
        if not (flags := _flags_in(table, ids.position)):
            raise FerrymanError(
                f"{source} has no tags. Its columns are {listed(table.headers, 25)}. Name the one "
                "that lists them with --label-column, or give each tag a column of 0 and 1."
            )
        found = Tags(np.column_stack([*flags.values()]), [*flags])
        positions = [*map(table.headers.index, flags)]
    else:
        pairs = zip(table.cells(position), table.lines, strict=True)
        cells = [cell or NO_TAGS * (line in table.raw.checked) for cell, line in pairs]
        found, positions = tags_in_cells(cells, source), [position]
    # An image may have a row for each of its tags.
    merged, listed_rows = Tags.unchecked(len(ids.index.ids), found.names), ids.images >= 0
    np.maximum.at(merged.values, ids.images[listed_rows], found.values[listed_rows])
    return replace(merged, listed=found.listed), positions


def read_tags(
    path: Path, ids: Sequence[str], wanted: str | None, root: Path | None
) -> tuple[Tags, Columns]:
    """The tags and the other columns that a label file gives to `ids`."""
    source, index = str(path), IdIndex.for_table(ids, root, path)
    if path.is_dir():
        return _from_labelme(path, index), {}
    table = find_table(label_bytes(path), source, index)
    named, about_ids = id_column(table, index, source, wanted)
    rows, about_rows = match_rows(named, [None] * len(table.rows), source)
    tags, positions = tags_in_table(table, named, source, wanted)
    warn(*table_warnings(table, [*tags.names], source), *about_ids, *about_rows)
    if blank := int((~tags.known[[*rows]]).sum()):
        warn(
            f"{source} lists {counted(blank, 'image')} with nothing filled in, which count as not "
            f"checked. For an image that has no tags, write {NO_TAGS!r}."
        )
    columns: dict[str, np.ndarray] = {}
    fill_rows(
        columns,
        len(ids),
        [*rows],
        table.other_columns([named.position, *positions], [*rows.values()]),
    )
    return tags, columns


def _from_labelme(folder: Path, index: IdIndex) -> Tags:
    flags: dict[int, dict[str, bool]] = {}
    for path in sorted(folder.rglob("*.json")):
        try:
            own = dict(json.loads(label_bytes(path))["flags"])
        except (ValueError, LookupError, TypeError) as error:
            raise FerrymanError(
                f"{path} is not one of LabelMe's files ({cause_of(error)}). Save it again, or pass "
                "a table of tags."
            ) from error
        flags |= dict.fromkeys(index.find(path.relative_to(folder).with_suffix("").as_posix()), own)
    names = natural_order({name for own in flags.values() for name in own if name[:2] != "__"})
    tags = Tags.unchecked(len(index.ids), names)
    for row, own in flags.items():
        tags.values[row] = [own.get(name, UNCHECKED) for name in names]
    return tags


def own_tags(samples: Samples, wanted: str | None, source: str) -> Tags | None:
    """The tags that came with the images: in a column, in several, or as their classes."""
    keys, targets = {column_key(name): name for name in samples.columns}, samples.targets
    for key in [column_key(wanted)] if wanted else TAG_COLUMNS:
        if key in keys:
            return tags_in_cells(samples.columns[keys[key]].tolist(), source)
    if len(flags := flag_columns(samples.columns)) > 1 and not wanted:
        return Tags(np.column_stack([*flags.values()]), [*flags])
    if not targets.known.any():
        return None
    return tags_in_cells(
        np.array([*targets.class_names, ""], object)[targets.labels].tolist(), source
    )


def tags_in_python(labels: Any, n: int, source: str) -> Tags:
    """From a matrix or a data frame of 0, 1 and gaps, or from one list of names per image."""
    if len(labels) != n:
        raise FerrymanError(
            f"{source} has {counted(n, 'row')}, but tags for {len(labels):,}. Give a list of tags "
            "for each row, or None if it has not been checked."
        )
    if getattr(labels, "ndim", 1) != 2:
        texts = (
            each if each is None or isinstance(each, str) else str(np.array([*each]).tolist())
            for each in labels
        )
        return tags_in_cells([each or "" for each in texts], source)
    matrix = np.nan_to_num(np.asarray(labels, float), nan=UNCHECKED)
    if not np.isin(matrix, (UNCHECKED, ABSENT, PRESENT)).all():
        raise FerrymanError(f"{source}: a matrix of tags must hold 1, 0, and -1 for unchecked.")
    return Tags(
        matrix.astype(np.int8), [*map(str, getattr(labels, "columns", range(matrix.shape[1])))]
    )


def are_several(tags: Tags) -> bool:
    """Whether so many images have several that they cannot be meant as classes."""
    several = ((tags.values == PRESENT).sum(axis=1) > 1).sum()
    return bool(several >= max(3, _CLEARLY_SEVERAL * tags.known.sum()))
