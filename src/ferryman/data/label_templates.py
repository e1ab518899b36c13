"""The label file that `select` writes for a person to fill in, and how its images were chosen.

A sheet for an audit carries each image's weight in a column. One for training keeps to its two
columns, so its images are listed in a file beside it.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import is_stream, write_json
from ferryman.core.csv_files import csv_rows
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.labels import UNLABELLED
from ferryman.core.outputs import claim_file, csv_with, is_of_kind, json_with, opening_with
from ferryman.core.warnings import warn
from ferryman.data.headers import find_sheet
from ferryman.data.id_columns import id_column
from ferryman.data.id_index import IdIndex
from ferryman.data.label_files import NPY, label_bytes, match_rows
from ferryman.data.origin import root_of

WEIGHT_COLUMN = "sampling_weight"
_ENDING = ".training.json"
_is_blank = csv_with([["id", "label"], ["id", "label", WEIGHT_COLUMN]], lambda row: not row[1])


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


@dataclass(frozen=True)
class LabelTemplate:
    """`done` marks the images that need no label."""

    data: Embeddings
    done: np.ndarray
    keeps_labels: bool
    budget: int

    @classmethod
    def around(cls, data: Embeddings, keeps_labels: bool, budget: int) -> "LabelTemplate":
        done = data.labels != UNLABELLED
        if done.all() and not keeps_labels:
            warn(f"{data.name} is wholly labelled. The choice ignores its labels.")
            done = ~done
        if budget > (waiting := int((~done).sum())):
            raise FerrymanError(
                f"--budget is {budget}, but {waiting:,} images lack a label. Lower it."
            )
        return cls(data, done, keeps_labels, budget)

    @property
    def waiting(self) -> np.ndarray:
        return np.flatnonzero(~self.done)

    def write(self, out: Path, ids: list[str], weights: np.ndarray | None) -> None:
        """With `weights` it is for an audit, where an earlier label stands for its image alone."""
        data, earlier = self.data, np.flatnonzero(self.done & self.keeps_labels)
        rows = [[data.ids[row], data.class_names[data.labels[row]]] for row in earlier]
        rows += [[image_id, ""] for image_id in ids]
        if weights is None:
            remember_training_choice(out, [image_id for image_id, _ in rows])
        else:
            for row, weight in zip(rows, [*np.ones(len(earlier)), *weights], strict=True):
                row.append(f"{weight:.4f}")
            forget_training_choice(out)
        with csv_rows(out, ["id", "label", *[WEIGHT_COLUMN] * (weights is not None)]) as write:
            write(rows)


def claim_template(sheet: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    try:
        claim_file(sheet, _is_blank, overwrite, inputs)
    except FerrymanError as error:
        if not is_of_kind(sheet, opening_with("id", "label")):
            raise
        raise FerrymanError(
            f"{error} With a new --out, --labels {sheet} carries its labels over."
        ) from None
    if not is_stream(sheet):
        claim_notes(sheet, overwrite, "--out")


def claim_notes(sheet: Path, overwrite: bool, flag: str) -> None:
    claim_file(Path(f"{sheet}.training.json"), json_with("ids"), overwrite, flag=flag)
