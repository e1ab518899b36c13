"""Hugging Face's imagefolder: images beside a `metadata.csv`, `.jsonl` or `.parquet`."""

from dataclasses import replace
from typing import Any

import numpy as np

from ferryman.core.columns import fill_rows
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import encode_labels
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts import folders
from ferryman.data.layouts.common import base_name, parent, table_bytes
from ferryman.data.selection import ALL, ColumnRule, Selection
from ferryman.data.tables.headers import read_table
from ferryman.data.tables.id_columns import IdColumn, is_id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_columns import Labels, RowLabels, labels_in
from ferryman.data.tables.label_files import match_rows, table_warnings
from ferryman.data.tables.table import NoHeaderError, Table

_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SELECTORS = ("split", "domain")


def read_metadata(container: Container, selection: Selection) -> ImageSet | None:
    found = (name for name in container.names if base_name(name) in _FILES)
    tables = {name: table for name in found if (table := _metadata_table(container, name))}
    if not tables:
        return None
    by_column = [o for o in _SELECTORS if all(o in s.columns for s in tables.values())]
    everything: dict[str, Any] = dict.fromkeys(by_column, ALL)
    images, names = folders.read_with_names(container, replace(selection, **everything))
    if images is None:
        return None
    classes: Labels = [None] * len(names)
    columns: dict[str, np.ndarray] = {}
    selectors = {option: ["none"] * len(names) for option in by_column}
    warnings = [message for message in images.warnings if ": left out " in message]
    everywhere = IdIndex(sorted(container.used))  # A table may list other splits' images too.
    for name, table in tables.items():
        folder, source = parent(name), container.describe(name)
        if not (below := [row for row, image in enumerate(names) if image.startswith(folder)]):
            continue
        container.used.add(name)
        ids = _id_column(table, IdIndex([names[row].removeprefix(folder) for row in below]))
        labels, used, about_labels = _labels(
            table, ids, source, selection, bool(images.class_names)
        )
        matched, about_rows = match_rows(ids, labels, source, None if folder else everywhere.find)
        warnings += [*table_warnings(table, labels, source), *about_labels, *about_rows]
        rows, lines = [below[position] for position in matched], [*matched.values()]
        fill_rows(columns, len(names), rows, table.other_columns([ids.position, *used], lines))
        for row, line in zip(rows, lines, strict=True):
            classes[row] = labels[line]
        for option, values in selectors.items():
            cells = table.column(option)
            for row, line in zip(rows, lines, strict=True):
                values[row] = cells[line] or "none"
    images = images.with_labels(*encode_labels(classes)).with_columns(columns)
    kept = np.ones(len(images), bool)
    for option, values in selectors.items():
        kept &= np.isin(values, selection.pick(option, values))
    return replace(images, warnings=warnings).take(np.flatnonzero(kept))


def _id_column(table: Table, index: IdIndex) -> IdColumn:
    """The id column that names the most images, with `file_name` first among equals."""
    named = [
        IdColumn(table, p, index) for p, name in enumerate(table.columns) if is_id_column(name)
    ]
    return max(named, key=lambda c: (c.count, _names_files(table.columns[c.position])))


def _labels(
    table: Table, ids: IdColumn, source: str, selection: Selection, has_folders: bool
) -> RowLabels:
    try:
        found = labels_in(table, ids.position, source, selection, required=False)
    except FerrymanError as error:
        if selection.needs_labels:
            raise
        found = RowLabels(
            [None] * len(table.rows), [], [f"{error} Until then, its labels are not used."]
        )
    warnings = found.warnings
    others = [c for c in table.columns if c and not is_id_column(c) and c not in _SELECTORS]
    if not (found.positions or warnings) and (others or has_folders):
        remedy = (
            f"If one of {listed(others)} holds them, name it with {selection.flag('label_column')}."
        )
        warnings = [
            f"{source} has no 'label' column, so the images have no labels. "
            + (remedy if others else "Remove it if the folders are the classes.")
        ]
    unread = selection.column_rule is ColumnRule.UNREAD
    return found._replace(warnings=[] if unread else warnings)


def _metadata_table(container: Container, name: str) -> Table | None:
    """The table, or None if it has no `file_name` column and so is about something else."""
    source = container.describe(name)
    try:
        return read_table(table_bytes(container, name), source, _names_files)
    except NoHeaderError:
        return None


def _names_files(column: str) -> bool:
    return column == "file_name" or column.endswith("_file_name")
