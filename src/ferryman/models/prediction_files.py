"""The CSV file of predictions, which a person may go on to correct in place."""

import csv
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import combinations, count, zip_longest
from pathlib import Path

import numpy as np

from ferryman.core.atomic import atomic_path, is_stream, write_text
from ferryman.core.errors import FerrymanError
from ferryman.core.outputs import claim_file, csv_with, is_of_kind, opening_with
from ferryman.core.scratch import cache_folder
from ferryman.core.text import csv_rows
from ferryman.core.warnings import warn
from ferryman.models.predictions import Predictions

COLUMNS = ["id", "label", "confidence", "novel"]
DEFECT_COLUMNS = ["id", "label", "score", "boxes"]
AREA_COLUMNS = ["id", "label", "pixels", "share", "square_metres"]
REVIEW, TRUE_LABEL, ENGINE = OPTIONAL_COLUMNS = "review", "true_label", "engine"
# A row that a person has added lacks its confidence, and a spreadsheet saves `true` as TRUE.
_is_per_image = csv_with(
    [[*COLUMNS, *more] for n in range(4) for more in combinations(OPTIONAL_COLUMNS, n)],
    lambda row: not float(row[2]) > 1 and row[3] in ("true", "false", ""),
)
_is_of_defects = csv_with(
    [DEFECT_COLUMNS, [*DEFECT_COLUMNS, TRUE_LABEL]], lambda row: float(row[2])
)
_is_per_group = opening_with(",n,label,", ",share_", ",low_", ",high_")


_is_of_areas, _is_of_tags = csv_with([AREA_COLUMNS], lambda row: row[2]), opening_with("id,tags,p_")


def _is_predictions(path: Path) -> object:
    kinds = _is_per_group, _is_of_tags, _is_of_areas, _is_of_defects, _is_per_image
    return any(kind(path) for kind in kinds)


def tag_table(found: Predictions) -> Iterator[list]:
    """The header, and then each image's tags and their probabilities."""
    yield ["id", "tags", *(f"p_{name}" for name in found.classes)]
    for image, label, row in zip(
        found.ids, found.labels, np.asarray(found.probabilities), strict=True
    ):
        yield [image, label, *row.round(4).tolist()]


def claim_predictions(path: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    claim_file(path, _is_predictions, overwrite, inputs)
    if not overwrite and _is_untouched(path) is False:
        raise FerrymanError(
            f"{path} has been changed since it was predicted, and the changes would be lost. "
            "Rename it, change --out, or pass --overwrite."
        )


@contextmanager
def prediction_rows(
    path: Path, header: Sequence[str]
) -> Iterator[Callable[[Iterable[Sequence]], None]]:
    """As `csv_rows`, and it notes the file's checksum."""
    with atomic_path(path) as staged:
        with csv_rows(staged, header) as write:
            yield write
        if is_stream(path):
            return
        keep_corrections(path, staged)
        # The old one too, in case this process is killed before the file is replaced.
        checksums = [
            _checksum(file) for file in (staged, path) if file == staged or _is_untouched(file)
        ]
        with suppress(FerrymanError):
            write_text(_note_of(path), "\n".join(checksums))


def keep_corrections(path: Path, new: Path | None = None) -> None:
    """Copy predictions that may hold corrections, unless the `new` ones say the same."""
    if not is_of_kind(path, _is_predictions) or _is_untouched(path):
        return
    if new and all(a == b for a, b in zip_longest(_answers(path), _answers(new))):
        return
    names = (path.with_stem(f"{path.stem}-earlier-{number}") for number in count(1))
    with atomic_path(copy := next(name for name in names if not os.path.lexists(name))) as staged:
        shutil.copyfile(path, staged)
    warn(f"{path} may have held corrections, so it is kept as {copy}.")


def _is_untouched(path: Path) -> bool | None:
    """None if nothing is known of it, as for a file from another machine."""
    with suppress(OSError):
        if path.is_file() and not is_stream(path) and path.stat().st_size:
            noted = _note_of(path).read_text().split()
            return _checksum(path) in noted
    return None


def _note_of(path: Path) -> Path:
    """In the cache, so that no file of ours lies among the user's."""
    name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
    return cache_folder() / "predictions" / name


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _answers(path: Path) -> Iterator[list[str]]:
    """Without the confidence, whose last digits may differ from run to run."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        yield from (row[:2] + row[3:] for row in csv.reader(file) if row)
