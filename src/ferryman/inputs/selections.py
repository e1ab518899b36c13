"""How labelled images came to be chosen, which decides whether they can measure accuracy.

A sheet for an audit carries each image's weight in a column. One for training keeps to its two
columns, so its images are listed in a file beside it.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.data.headers import find_sheet
from ferryman.data.id_columns import id_column
from ferryman.data.id_index import IdIndex
from ferryman.data.label_files import NPY, label_bytes, match_rows
from ferryman.inputs.remembered import root_of

WEIGHT_COLUMN = "sampling_weight"
_ENDING = ".training.json"


def remember_training_choice(sheet: Path, ids: Sequence[str] = (), **notes: Any) -> None:
    """`notes` are what else `label` needs to go on."""
    write_json(_beside(sheet), {"format": FORMAT, "ids": ids, **notes})


def notes_beside(sheet: Path) -> dict[str, Any]:
    """Those of a sheet that was deleted do not hold for a new one of its name."""
    found = (
        read_versioned_json(_beside(sheet)) if sheet.exists() and _beside(sheet).exists() else {}
    )
    return {key: value for key, value in found.items() if key != "format"}


def forget_training_choice(sheet: Path) -> None:
    _beside(sheet).unlink(missing_ok=True)


def chosen_for_training(labels: object, data: Embeddings) -> np.ndarray:
    """Which labelled rows `select` picked for training. The sheet may have been renamed."""
    chosen = np.zeros(len(data), bool)
    if not isinstance(labels, str | os.PathLike) or (labelled := data.labels >= 0).all():
        return chosen
    sheet = Path(labels)
    for path in sheet.parent.glob(f"*{_ENDING}"):
        ids = read_versioned_json(path).get("ids", [])
        found = np.isin(data.ids, ids) & labelled
        # Another choice's images may turn up by chance, but hardly more often than others do.
        if found.sum() > len(ids) * (1 + labelled.mean()) / 2 or found.sum() == labelled.sum():
            chosen |= found
    return chosen


def sampling_weights(labels: object, data: Embeddings) -> np.ndarray | None:
    """How many images each labelled one stands for, if its sheet says. One added later is 1."""
    if not isinstance(labels, str | os.PathLike) or Path(labels).is_dir():
        return None
    if (content := label_bytes(Path(labels))).startswith(NPY):
        return None
    source, index = os.fspath(labels), IdIndex.for_table(data.ids, root_of(data), Path(labels))
    sheet = find_sheet(content, source, index)
    if WEIGHT_COLUMN not in sheet.columns:
        return None
    cells, weights = sheet.column(WEIGHT_COLUMN), np.ones(len(data))
    rows, _ = match_rows(id_column(sheet, index, source)[0], [None] * len(cells), source)
    for image, row in rows.items():
        try:
            weights[image] = float(cells[row].replace(",", ".") or 1)
        except ValueError:
            weights[image] = np.nan
        if not 0 < weights[image] < np.inf:
            raise FerrymanError(
                f"{labels}, {sheet.where(row)}: the {WEIGHT_COLUMN} {cells[row]!r} is not a "
                "positive number. Restore the column as `ferryman select` wrote it."
            )
    return weights


def _beside(sheet: Path) -> Path:
    return sheet.with_name(sheet.name + _ENDING)
