"""The label file that `select` writes for a person to fill in, and how its images were chosen.

An accuracy estimate must know how the labelled images were sampled. A template for an audit gives
each image's weight in a column. A template for training keeps to two columns, and its images are
listed in a file of notes next to it.
"""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import is_stream, write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.outputs import claim_file, csv_with, is_of_kind, json_with, opening_with
from ferryman.core.text import csv_rows
from ferryman.core.warnings import warn
from ferryman.data.origin import root_of
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import id_column
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_files import NPY, label_bytes, match_rows

WEIGHT_COLUMN = "sampling_weight"
_NOTES_ENDING = ".training.json"
_is_blank = csv_with(
    [["id", name, *more] for name in ("label", "tags") for more in ([], [WEIGHT_COLUMN])],
    lambda row: not row[1],
)


@dataclass(frozen=True)
class LabelTemplate:
    """A template that is about to be written. `done` marks the images that need no label."""

    data: Embeddings
    done: np.ndarray
    keeps_labels: bool
    budget: int

    @classmethod
    def around(cls, data: Embeddings, keeps_labels: bool, budget: int) -> "LabelTemplate":
        """A template for `budget` more labels, besides those that the data already has."""
        done = data.samples.labelled
        if done.all() and not keeps_labels:
            warn(
                f"Every image of {data.name} already has a label. The selection ignores those "
                "labels."
            )
            done = ~done
        if budget > (waiting := int((~done).sum())):
            raise FerrymanError(
                f"--budget is {budget}, but only {counted(waiting, 'image lacks', 'images lack')} "
                "a label. Lower it."
            )
        return cls(data, done, keeps_labels, budget)

    @property
    def waiting(self) -> np.ndarray:
        return np.flatnonzero(~self.done)

    def write(self, out: Path, ids: list[str], weights: np.ndarray | None) -> None:
        """Write the template. With `weights` it is for an audit, and earlier labels weigh 1."""
        data, earlier = self.data, np.flatnonzero(self.done & self.keeps_labels)
        if (tags := data.samples.tags) is None:
            header, cells = ["label"], [[data.class_names[data.labels[row]]] for row in earlier]
        else:  # With a column each, a tag can stay unchecked.
            header = tags.names or ["tags"]
            cells = [[str(v) * (v >= 0) for v in tags.values[row].tolist()] for row in earlier]
        rows = [[data.ids[row], *own] for row, own in zip(earlier, cells, strict=True)]
        rows += [[image_id, *[""] * len(header)] for image_id in ids]
        if weights is None:
            write_notes(out, [row[0] for row in rows])
        else:
            for row, weight in zip(rows, [*np.ones(len(earlier)), *weights], strict=True):
                row.append(f"{weight:.4f}")
            remove_notes(out)
        with csv_rows(out, ["id", *header, *[WEIGHT_COLUMN] * (weights is not None)]) as write:
            write(rows)


def claim_template(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse to replace a template in which someone has filled in labels."""
    try:
        claim_file(path, _is_blank, overwrite, inputs)
    except FerrymanError as error:
        if not is_of_kind(path, opening_with("id", "label")):
            raise
        raise FerrymanError(
            f"{error} To keep its labels, choose a new --out and pass --labels {path}."
        ) from None
    if not is_stream(path):
        claim_notes(path, overwrite, "--out")


def claim_notes(path: Path, overwrite: bool, flag: str) -> None:
    claim_file(_notes_path(path), json_with("ids"), overwrite, flag=flag)


def sampling_weights(labels: object, data: Embeddings) -> np.ndarray | None:
    """How many images each labelled one represents, or None if the file has no weights.

    A row that was added later has the weight 1.
    """
    if not isinstance(labels, str | os.PathLike) or Path(labels).is_dir():
        return None
    if (content := label_bytes(Path(labels))).startswith(NPY):
        return None
    source, index = os.fspath(labels), IdIndex.for_table(data.ids, root_of(data), Path(labels))
    table = find_table(content, source, index)
    if WEIGHT_COLUMN not in table.columns:
        return None
    cells, weights = table.column(WEIGHT_COLUMN), np.ones(len(data))
    rows, _ = match_rows(id_column(table, index, source)[0], [None] * len(cells), source)
    for image, row in rows.items():
        try:
            weights[image] = float(cells[row].replace(",", ".") or 1)
        except ValueError:
            weights[image] = np.nan
        if not 0 < weights[image] < np.inf:
            raise FerrymanError(
                f"{labels}, {table.where(row)}: the {WEIGHT_COLUMN} {cells[row]!r} is not a "
                "positive number. Restore the column as `ferryman select` wrote it."
            )
    return weights


def write_notes(path: Path, ids: Sequence[str] = (), **notes: Any) -> None:
    """Write the notes of a label file. `notes` are what else `label` needs to continue."""
    write_json(_notes_path(path), {"format": FORMAT, "ids": ids, **notes})


def remove_notes(path: Path) -> None:
    _notes_path(path).unlink(missing_ok=True)


def read_notes(path: Path) -> dict[str, Any]:
    """The notes of a label file. Those of a deleted file do not apply to a new one."""
    found = (
        read_versioned_json(_notes_path(path))
        if path.exists() and _notes_path(path).exists()
        else {}
    )
    return {key: value for key, value in found.items() if key != "format"}


def was_reviewed(labels: object) -> bool:
    """Whether `label` wrote this file while it showed the most unusual images."""
    notes = read_notes(Path(labels)) if isinstance(labels, str | os.PathLike) else {}
    return notes.get("task") == "defects"


def chosen_for_training(labels: object, data: Embeddings) -> np.ndarray:
    """Which labelled rows `select` chose for training, even if the file was renamed."""
    chosen = np.zeros(len(data), bool)
    if not isinstance(labels, str | os.PathLike) or (labelled := data.samples.labelled).all():
        return chosen
    for notes in Path(labels).parent.glob(f"*{_NOTES_ENDING}"):
        ids = read_versioned_json(notes).get("ids", [])
        found = np.isin(data.ids, ids) & labelled
        # The images of an unrelated template are labelled about as often as any others.
        if found.sum() > len(ids) * (1 + labelled.mean()) / 2 or found.sum() == labelled.sum():
            chosen |= found
    return chosen


def _notes_path(path: Path) -> Path:
    return path.with_name(path.name + _NOTES_ENDING)
