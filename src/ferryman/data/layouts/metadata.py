"""Hugging Face's imagefolder: images beside a `metadata.csv`, `.jsonl` or `.parquet`."""

import io
from dataclasses import replace
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.data.choice import EVERY, Choice
from ferryman.data.containers.base import Container
from ferryman.data.images import ImageSet
from ferryman.data.label_files import check_table_size, labels_in, match_rows
from ferryman.data.layouts import folders
from ferryman.data.layouts.image_files import base_name, parent
from ferryman.data.tables import NoHeaderError, Sheet, read_sheet, sheet_from_records

_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SELECTORS = ("split", "domain")


def read(container: Container, choice: Choice) -> ImageSet | None:
    found = (name for name in container.names if base_name(name) in _FILES)
    sheets = {name: sheet for name in found if (sheet := _sheet(container, name))}
    if not sheets:
        return None
    by_column = [o for o in _SELECTORS if all(o in s.columns for s in sheets.values())]
    everything: dict[str, Any] = dict.fromkeys(by_column, EVERY)
    images, names = folders.read_with_names(container, replace(choice, **everything))
    if images is None:
        return None
    cells: dict[str, list[str | None]] = {key: [None] * len(names) for key in ("label", *by_column)}
    warnings = []
    for name, sheet in sheets.items():
        folder, source = parent(name), container.describe(name)
        if below := [row for row, image in enumerate(names) if image.startswith(folder)]:
            labels = labels_in(sheet, source, choice) or [None] * len(sheet.rows)
            paths = [names[row].removeprefix(folder) for row in below]
            matched, strays = match_rows(sheet, labels, paths, source)
            # A table for several splits rightly lists images that were not chosen.
            warnings += strays if folder or not (choice.split or choice.domain) else []
            for key, values in cells.items():
                column = labels if key == "label" else sheet.column(key)
                for position, line in matched.items():
                    values[below[position]] = column[line]
    images = replace(images.with_labels(*encode_labels(cells["label"])), warnings=warnings)
    kept = np.ones(len(images), bool)
    for option in by_column:
        present = [value or "none" for value in cells[option]]
        kept &= np.isin(present, choice.pick(option, present))
    return images.take(np.flatnonzero(kept))


def _sheet(container: Container, name: str) -> Sheet | None:
    """None for a table without a file_name column, which is about something else."""
    source = container.describe(name)
    check_table_size(source, container.size(name))
    if name.endswith(".parquet"):
        import pyarrow as pa
        import pyarrow.parquet as pq

        try:
            sheet = sheet_from_records(
                pq.read_table(io.BytesIO(container.read(name))).to_pylist(), source
            )
        except (pa.ArrowException, OSError) as error:
            raise FerrymanError(f"{source} is damaged ({error}). Write it again.") from error
        return sheet if any(map(_names_files, sheet.columns)) else None
    try:
        return read_sheet(container.read(name), source, _names_files)
    except NoHeaderError:
        return None


def _names_files(column: str) -> bool:
    return column == "file_name" or column.endswith("_file_name")
