"""Give images the labels that a table lists for them."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferryman.core.embeddings import named_labels
from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.labels import encode_labels, without_numbers
from ferryman.core.text import decode_text, not_unicode
from ferryman.data.choice import Choice
from ferryman.data.containers.folder import Folder
from ferryman.data.headers import find_sheet
from ferryman.data.id_columns import NO_IMAGE, SEVERAL_IMAGES, IdColumn, id_column, is_id_column
from ferryman.data.id_index import IdIndex
from ferryman.data.label_cells import Labels
from ferryman.data.label_columns import labels_in
from ferryman.data.layouts.flag_files import flagged_classes
from ferryman.data.limits import LABEL_FILE_BYTES, check_table_size
from ferryman.data.tables import Sheet

__all__ = ["is_id_column", "label_bytes", "match_rows", "read_labels", "table_labels"]

NPY = b"\x93NUMPY"
CLASS_LIST = "synsets.txt"  # Beside the lists of CVAT and Datumaro, whose labels are its lines.
_MOST_ASIDES = 2


def label_bytes(path: Path) -> bytes:
    try:
        check_table_size(path, path.stat().st_size, LABEL_FILE_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise FerrymanError(
            f"The label file {path} cannot be read: {error.strerror}. Check the path."
        ) from error


def read_labels(
    path: Path, ids: Sequence[str], choice: Choice, root: Path | None = None
) -> tuple[np.ndarray, list[str], list[str]]:
    """Labels for `ids`, their class names, and warnings. Images without a row have no label.

    `root` is the folder or file in which the ids start.
    """
    source, index = str(path), IdIndex.for_table(ids, root, path)
    if path.is_dir():
        return *_from_flags(path, index), []
    if (content := label_bytes(path)).startswith(NPY):
        return *_by_position(content, ids, source), []
    sheet = find_sheet(content, source, index)
    del content
    beside = path.with_name(CLASS_LIST)
    class_list = label_bytes(beside) if sheet.grid.spaced and beside.is_file() else None
    labels, warnings = table_labels(sheet, index, source, choice, class_list)
    if not any(labels.values()):
        warnings.append(f"{path}: every label is empty. Fill in the label column.")
    return *encode_labels(map(labels.get, range(len(ids)))), warnings


def table_labels(
    sheet: Sheet,
    index: IdIndex,
    source: str,
    choice: Choice,
    class_list: bytes | None = None,
    elsewhere: Callable[[str], object] | None = None,
) -> tuple[dict[int, str | None], list[str]]:
    """The class of each image that the table lists, and warnings."""
    column, doubts = id_column(sheet, index, source, choice.label_column)
    if (column.images == NO_IMAGE).all():
        match_rows(column, [], source)  # That nothing matches says more than a missing column.
    found, noticed = labels_in(
        _without_asides(column), column.position, source, choice, required=True
    )
    labels = found or []
    if class_list is not None and all(label.isdecimal() for label in filter(None, labels)):
        labels, more = _named_by(class_list, labels, source)
        noticed += more
    rows, strays = match_rows(column, labels, source, elsewhere)
    warnings = [*sheet_warnings(sheet, labels, source), *doubts, *noticed, *strays]
    return {image: labels[row] for image, row in rows.items()}, warnings


def _without_asides(column: IdColumn) -> Sheet:
    """A row of units or a total names no image, and says nothing about the classes."""
    sheet, strays = column.sheet, np.flatnonzero(column.images == NO_IMAGE)
    if not 0 < len(strays) <= _MOST_ASIDES:
        return sheet
    kept = np.flatnonzero(column.images != NO_IMAGE)[0]
    rows = [*sheet.rows]
    for row in strays:  # A copy keeps the numbering, and fits whatever form the labels have.
        rows[row] = rows[kept]
    return replace(sheet, rows=rows)


def sheet_warnings(sheet: Sheet, labels: Labels, source: str) -> list[str]:
    if sheet.grid.unicode:
        return sheet.grid.warnings
    return [not_unicode(source, dict.fromkeys(filter(None, labels))), *sheet.grid.warnings]


def match_rows(
    column: IdColumn, labels: Labels, source: str, elsewhere: Callable[[str], object] | None = None
) -> tuple[dict[int, int], list[str]]:
    """Map each image that the table lists to its row. `elsewhere` knows other splits' images."""
    sheet, index, images = column.sheet, column.index, column.images
    keys = sheet.cells(column.position)
    if (images == SEVERAL_IMAGES).any():
        row = int((images == SEVERAL_IMAGES).argmax())
        raise FerrymanError(
            f"{source}, {sheet.where(row)}: {keys[row]!r} fits "
            f"{listed(index.ids[i] for i in index.find(keys[row]))}. Write the whole path."
        )
    rows: dict[int, int] = {}
    for row, image in enumerate(images.tolist()):
        if image == NO_IMAGE:
            continue
        if (earlier := rows.get(image)) is None or labels[earlier] is None:
            rows[image] = row
        elif labels[row] not in (None, labels[earlier]):
            raise FerrymanError(
                f"{source}: {sheet.where(earlier)} labels {keys[row]!r} as {labels[earlier]!r}, "
                f"and {sheet.where(row)} as {labels[row]!r}. An image cannot have several labels: "
                "keep one of them."
            )
    strays = np.flatnonzero(images == NO_IMAGE).tolist()
    if rows and elsewhere:
        strays = [row for row in strays if not elsewhere(keys[row])]
    shown = [f"{sheet.where(row)} ({keys[row][:200]!r})" for row in strays[:10]]
    if not rows:
        raise FerrymanError(
            f"{source}: no row matches an image: {', '.join(shown[:3]) or 'it has no rows'}. "
            f"The images have ids such as {listed(index.ids[:3])}. Use those. Files of the same "
            "name in another folder are other images."
        )
    if not strays:
        return rows, []
    return rows, [
        f"{source}: {len(strays):,} rows match no image and are ignored: {', '.join(shown)}."
    ]


def _named_by(class_list: bytes, labels: Labels, source: str) -> tuple[Labels, list[str]]:
    source = f"{source} with its {CLASS_LIST}"
    text, unicode = decode_text(class_list, source)
    names = without_numbers([line.strip() for line in text.rstrip().splitlines()])
    numbers, names = named_labels(np.array([float(n or -1) for n in labels]), names, source)
    classes = [*names, None]
    return [classes[n] for n in numbers], [] if unicode else [not_unicode(source, names)]


def _from_flags(folder: Path, index: IdIndex) -> tuple[np.ndarray, list[str]]:
    files = Folder(folder)
    found = {
        i: name
        for key, name in flagged_classes(files, files.names).items()
        for i in index.find(key)
    }
    if not any(found.values()):
        raise FerrymanError(
            f"--labels {folder} is a folder, but holds no JSON files with flags that are named "
            f"like the images ({listed(index.ids[:3])}). Pass a table of ids and labels."
        )
    return encode_labels(map(found.get, range(len(index.ids))))


def _by_position(content: bytes, ids: Sequence[str], source: str) -> tuple[np.ndarray, list[str]]:
    """An array names no images, so it can only go with rows that have no names either."""
    try:
        values = np.load(io.BytesIO(content))
    except Exception as error:  # The header is Python text, which fails in many ways.
        raise FerrymanError(
            f"{source} is not a readable array ({cause_of(error)}). Save it as numbers or text."
        ) from error
    if values.shape[:1] != (len(ids),) or list(ids) != [*map(str, range(len(ids)))]:
        raise FerrymanError(
            f"{source} is an array of shape {values.shape}, which does not say which of "
            f"{len(ids):,} images, such as {listed(ids[:3])}, each label is for. Write a CSV file "
            "with those ids."
        )
    return named_labels(values, None, source)
