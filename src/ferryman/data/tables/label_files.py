"""Give images the labels and other columns that a label file lists for them."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ferryman.core.columns import Columns, fill_rows
from ferryman.core.embedding_tables import blocks_of, write_tables
from ferryman.core.errors import FerrymanError, cause_of, counted, listed
from ferryman.core.labels import encode_labels, named_labels, without_numbers
from ferryman.core.parts import PREDICTIONS, finished_parts, is_part_folder
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text, not_unicode
from ferryman.data.containers import Folder
from ferryman.data.limits import LABEL_FILE_BYTES, check_table_size
from ferryman.data.selection import Selection
from ferryman.data.tables.exports import labelme_classes
from ferryman.data.tables.headers import find_table
from ferryman.data.tables.id_columns import (
    NO_IMAGE,
    SEVERAL_IMAGES,
    IdColumn,
    id_column,
)
from ferryman.data.tables.id_index import IdIndex
from ferryman.data.tables.label_columns import Labels, labels_in
from ferryman.data.tables.table import Table

NPY = b"\x93NUMPY"
CLASS_LIST = "synsets.txt"  # Beside the lists of CVAT and Datumaro, whose labels are its lines.
_MOST_REMARKS = 2


def label_bytes(path: Path) -> bytes:
    try:
        if is_part_folder(path):
            return _joined_predictions(path)
        check_table_size(path, path.stat().st_size, LABEL_FILE_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise FerrymanError(
            f"The label file {path} cannot be read: {error.strerror}. Check the path."
        ) from error


def _joined_predictions(folder: Path) -> bytes:
    import pyarrow as pa

    table = pa.Table.from_batches(blocks_of(finished_parts(folder, PREDICTIONS), ["id", "label"]))
    write_tables(file := io.BytesIO(), table.schema, [table])
    return file.getvalue()


def read_labels(
    path: Path, ids: Sequence[str], selection: Selection, root: Path | None = None
) -> tuple[Samples, list[str]]:
    """The labels and other columns that a label file gives to `ids`, and warnings.

    An image without a row has no label. `root` is the folder or file that the ids are relative to.
    """
    source, index = str(path), IdIndex.for_table(ids, root, path)
    if path.suffix.lower() in (".shp", ".gpkg", ".geojson"):
        raise FerrymanError(
            f"{path} holds shapes, which are labels for a map and not for whole images. Use it "
            "with `ferryman fit --task map`, or with a model for maps."
        )
    if path.is_dir() and not is_part_folder(path):
        return Samples.of(*_from_labelme(path, index), ids), []
    if (content := label_bytes(path)).startswith(NPY):
        return Samples.of(*_by_position(content, ids, source), ids), []
    table = find_table(content, source, index)
    del content
    beside = path.with_name(CLASS_LIST)
    class_list = label_bytes(beside) if table.raw.spaced and beside.is_file() else None
    labels, others, warnings = table_labels(table, index, source, selection, class_list)
    if not any(labels.values()):
        warnings.append(f"{path}: every label is empty. Fill in the label column.")
    columns: dict[str, np.ndarray] = {}
    fill_rows(columns, len(ids), [*labels], others)
    return Samples.of(*encode_labels(map(labels.get, range(len(ids)))), ids, columns), warnings


def table_labels(
    table: Table,
    index: IdIndex,
    source: str,
    selection: Selection,
    class_list: bytes | None = None,
    elsewhere: Callable[[str], object] | None = None,
) -> tuple[dict[int, str | None], Columns, list[str]]:
    """The class of each listed image, the other columns in the same order, and warnings."""
    ids, about_ids = id_column(table, index, source, selection.label_column)
    if (ids.images == NO_IMAGE).all():
        match_rows(ids, [], source)  # It raises, with a more useful error than a missing column.
    labels, positions, about_labels = labels_in(
        _without_remarks(ids), ids.position, source, selection, required=True
    )
    if class_list is not None and all(label.isdecimal() for label in filter(None, labels)):
        labels, about_names = _named_by(class_list, labels, source)
        about_labels += about_names
    rows, about_rows = match_rows(ids, labels, source, elsewhere)
    return (
        {image: labels[row] for image, row in rows.items()},
        table.other_columns([ids.position, *positions], [*rows.values()]),
        [*table_warnings(table, labels, source), *about_ids, *about_labels, *about_rows],
    )


def _without_remarks(column: IdColumn) -> Table:
    """The table with one or two rows that name no image, such as a total, masked out."""
    table, unmatched = column.table, np.flatnonzero(column.images == NO_IMAGE)
    if not 0 < len(unmatched) <= _MOST_REMARKS:
        return table
    kept = np.flatnonzero(column.images != NO_IMAGE)[0]
    rows = [*table.rows]
    for row in unmatched:  # A copy keeps the numbering, and fits whatever form the labels have.
        rows[row] = rows[kept]
    return replace(table, rows=rows)


def table_warnings(table: Table, labels: Labels, source: str) -> list[str]:
    if table.raw.unicode:
        return table.raw.warnings
    return [not_unicode(source, dict.fromkeys(filter(None, labels))), *table.raw.warnings]


def match_rows(
    column: IdColumn, labels: Labels, source: str, elsewhere: Callable[[str], object] | None = None
) -> tuple[dict[int, int], list[str]]:
    """The row of each listed image, and warnings. `elsewhere` finds images of other splits."""
    table, index, images = column.table, column.index, column.images
    keys = table.cells(column.position)
    if (images == SEVERAL_IMAGES).any():
        row = int((images == SEVERAL_IMAGES).argmax())
        raise FerrymanError(
            f"{source}, {table.where(row)}: {keys[row]!r} fits several images: "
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
                f"{source}: {table.where(earlier)} labels {keys[row]!r} as {labels[earlier]!r}, "
                f"and {table.where(row)} as {labels[row]!r}. An image cannot have several labels, "
                "so keep one of them."
            )
    unmatched = np.flatnonzero(images == NO_IMAGE).tolist()
    if rows and elsewhere:
        unmatched = [row for row in unmatched if not elsewhere(keys[row])]
    shown = [f"{table.where(row)} ({keys[row][:200]!r})" for row in unmatched[:10]]
    if not rows:
        raise FerrymanError(
            f"{source}: no row matches an image: {', '.join(shown[:3]) or 'it has no rows'}. Use "
            f"the images' ids, such as {listed(index.ids[:3])}. A file with the same name in "
            "another folder counts as a different image."
        )
    if not unmatched:
        return rows, []
    return rows, [
        f"{source}: ignored {counted(len(unmatched), 'row')} that no image matches: "
        f"{', '.join(shown)}."
    ]


def _named_by(class_list: bytes, labels: Labels, source: str) -> tuple[Labels, list[str]]:
    """The labels with each number replaced by that line of the class list, and warnings."""
    source = f"{source} with its {CLASS_LIST}"
    text, unicode = decode_text(class_list, source)
    names = without_numbers([line.strip() for line in text.rstrip().splitlines()])
    numbers, names = named_labels(np.array([float(n or -1) for n in labels]), names, source)
    classes = [*names, None]
    return [classes[n] for n in numbers], [] if unicode else [not_unicode(source, names)]


def _from_labelme(folder: Path, index: IdIndex) -> tuple[np.ndarray, list[str]]:
    files = Folder(folder)
    found = {
        i: name
        for key, name in labelme_classes(files, files.names).items()
        for i in index.find(key)
    }
    if not any(found.values()):
        raise FerrymanError(
            f"--labels {folder} is a folder, but holds no JSON files with flags that are named "
            f"like the images ({listed(index.ids[:3])}). Pass a table of ids and labels."
        )
    return encode_labels(map(found.get, range(len(index.ids))))


def _by_position(content: bytes, ids: Sequence[str], source: str) -> tuple[np.ndarray, list[str]]:
    """The labels in an array. It has no ids, so it fits only images that are numbered."""
    try:
        values = np.load(io.BytesIO(content))
    except Exception as error:  # The header is Python text, which fails in many ways.
        raise FerrymanError(
            f"{source} is not a readable array ({cause_of(error)}). Save it as numbers or text."
        ) from error
    if values.shape[:1] != (len(ids),) or list(ids) != [*map(str, range(len(ids)))]:
        raise FerrymanError(
            f"{source} is an array of shape {values.shape}, which does not say which image each "
            f"label is for. The data has {counted(len(ids), 'image')}, with ids such as "
            f"{listed(ids[:3])}. Write a CSV file with those ids."
        )
    return named_labels(values, None, source)
