"""Hugging Face parquet: one file, or shards named after their splits."""

import bisect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from ferryman.core.addresses import StorageError
from ferryman.core.columns import (
    Columns,
    LazyColumns,
    arrow_column,
    constant,
    scalar_fields,
    text_column,
)
from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.labels import encode_labels, named_labels
from ferryman.core.samples import Samples
from ferryman.core.tags import TAG_COLUMNS
from ferryman.core.warnings import collecting, warn
from ferryman.data.containers import Container, reopened
from ferryman.data.decoding import Stored
from ferryman.data.images import ImageSet, Unread
from ferryman.data.layouts.common import (
    base_name,
    ending,
    fetch_file,
    join_parts,
    labels_if_readable,
    one_hot_columns,
    parent,
    splits_of,
)
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.data.selection import LABEL_WORDS, ColumnRule, Selection, column_key, split_called
from ferryman.data.tables.label_columns import hot_classes

_BLOCK_BYTES = 2**25


def read_parquet(container: Container, selection: Selection) -> ImageSet | None:
    names = [name for name in container.names if ending(name) == "parquet"]
    if len(container.names) == 1 and container.start_of(container.names[0], 4) == b"PAR1":
        names = container.names
    names = [name for name in names if base_name(name) != "metadata.parquet"]
    if len(container.names) > 1:  # A table of labels or embeddings must not hide the images.
        tables = {*compress(names, container.each(partial(_is_plain_table, container), names))}
        names = [name for name in names if name not in tables]
    if not names:
        return None
    container.used.update(names)
    if len(names) > 1 or selection.split:
        names = selection.pick_files(names)
    shards = dict(zip(names, container.each(partial(_Shard, container), names), strict=True))
    if by_file := len(names) > 1 and not all(
        "domain" in shard.columns for shard in shards.values()
    ):
        # Files that are not numbered shards of one table are different data sets.
        chosen = selection.pick("domain", map(_table_name, names))
        shards = {name: shard for name, shard in shards.items() if _table_name(name) in chosen}
    images = join_parts(
        [shard.images(selection) for shard in shards.values()],
        selection.source,
        split=splits_of([*shards]),
        domain=[*map(_table_name, shards)] if by_file else [],
    )
    for option in ("split", "domain"):
        if all(option in shard.columns for shard in shards.values()):
            values = np.array([v for shard in shards.values() for v in shard.names_in(option)])
            images = images.take(
                np.flatnonzero(np.isin(values, selection.pick(option, values.tolist())))
            )
    return images


def _is_plain_table(container: Container, name: str) -> bool:
    import pyarrow.parquet as pq

    try:
        with container.open(name) as file:
            return not _image_columns(pq.read_schema(file))
    except StorageError:
        raise
    except Exception:  # Reading it as a shard will say what is wrong.
        return False


def _table_name(name: str) -> str:
    """A file's path without its split and shard number."""
    words = re.split(r"[/.-]", re.sub(r"[-_]?\d+([-_]of[-_]\d+)?(?=[-.]|$).*", "", name))
    return "-".join(w for w in words if w != "parquet" and not split_called(w)) or "default"


def _image_columns(schema: Any) -> list[str]:
    import pyarrow as pa

    return [
        column.name
        for column in schema
        if (pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or column.type in (pa.binary(), pa.large_binary())
    ]


def _read_column(file: Any, features: dict[str, Any], source: str, name: str) -> np.ndarray:
    """A column as text, with Hugging Face's class names in place of their numbers."""
    try:
        if "list" in str((column := file.read([name])[name]).type):
            return _lists_as_json(column.to_pylist(), _class_names(features.get(name, {})))
        values = arrow_column(column)
    except StorageError:
        raise
    except Exception as error:  # This may come after hours of work, which it must not undo.
        warn(
            f"{source}: the column {name!r} cannot be read ({cause_of(error)}), and is left empty."
        )
        return constant("", file.metadata.num_rows)
    feature = features.get(name)
    if not (names := isinstance(feature, dict) and feature.get("names")):
        return values
    meanings = {"-1": ""} | {str(number): each for number, each in enumerate(names)}
    return text_column(meanings.get(value, value) for value in values)


def _class_names(feature: Any) -> list[str] | None:
    """A list of classes keeps their names one level down."""
    return (feature[0] if isinstance(feature, list) else feature.get("feature", feature)).get(
        "names"
    )


def _lists_as_json(lists: list[Any], names: list[str] | None) -> np.ndarray:
    named = (each and [names[n] for n in each] for each in lists) if names else lists
    return text_column(
        "" if each is None else json.dumps(each, ensure_ascii=False) for each in named
    )


class _Shard:
    """One parquet file. Its images are read a block at a time, so memory stays flat."""

    def __init__(self, container: Container, name: str) -> None:
        import pyarrow.parquet as pq

        self._container, self._name = container, name
        try:
            at_a_time = 2**23 if container.is_remote else 2**20
            self._file = pq.ParquetFile(self._source(), buffer_size=at_a_time, pre_buffer=False)
            header = (self._file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
            self._features = json.loads(header).get("info", {}).get("features", {})
        except StorageError:
            raise
        except Exception as error:
            raise FerrymanError(
                f"{container.describe(name)} is not a readable parquet file ({error}). "
                "Download or write it again."
            ) from error
        self.columns = self._file.schema_arrow.names
        self._image_column = self._find_image_column()
        groups = [self._file.metadata.row_group(i) for i in range(self._file.num_row_groups)]
        self._group_starts = np.cumsum([0, *(group.num_rows for group in groups)]).tolist()
        self._block_rows = [
            max(1, g.num_rows * _BLOCK_BYTES // (g.total_byte_size + 1)) for g in groups
        ]
        self._group, self._block_start = -1, 0
        self._block: Any = ()
        self._blocks: Iterator[Any] = iter(())

    def __reduce__(self) -> tuple[Any, ...]:
        return reopened, (_Shard, self._container, self._name)

    def _source(self) -> Any:
        return self._container.local_path(self._name) or self._container.open(self._name)

    def _find_image_column(self) -> str:
        found = _image_columns(self._file.schema_arrow)
        usual = [name for name in found if name.lower() in ("image", "img")]
        if len(usual or found) != 1:
            raise FerrymanError(
                f"{self._container.describe(self._name)} has {len(found)} image columns among "
                f"{listed(self.columns)}. It needs exactly one column of encoded image files, or "
                "one that is called 'image'."
            )
        return (usual or found)[0]

    def _labels_in(self, column: str) -> tuple[np.ndarray, list[str]]:
        values = self._file.read([column])[column].to_numpy()
        source = f"{self._container.describe(self._name)}, column {column!r}"
        if len(values) and isinstance(values[0], dict):
            raise FerrymanError(f"{source} holds several values per image. Choose another column.")
        return named_labels(values, _class_names(self._features.get(column, {})), source)

    def _could_be_labels(self, column: str) -> bool:
        if column in _image_columns(self._file.schema_arrow):
            return False
        with collecting(), suppress(FerrymanError):
            return bool(self._labels_in(column))
        return False

    def _numbers(self) -> dict[str, list[Any]]:
        import pyarrow as pa

        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
        columns = [c.name for c in self._file.schema_arrow if any(kind(c.type) for kind in kinds)]
        return self._file.read(columns).to_pydict()

    def names_in(self, column: str) -> list[str]:
        labels, names = self._labels_in(column)
        return np.array([*names, "none"], dtype=object)[labels].tolist()

    def images(self, selection: Selection) -> ImageSet:
        others = [column for column in self.columns if column != self._image_column]
        likely = [
            column
            for column in others
            if column not in ("domain", "split")
            and ("names" in self._features.get(column, {}) or column.lower() in LABEL_WORDS)
        ]
        n = self._group_starts[-1]
        column = selection.pick_label_column(others, likely)
        labels, classes, warnings = np.full(n, -1), list[str](), list[str]()
        used = [column] if column else []
        if column:
            labels, classes, warnings = labels_if_readable(
                lambda: self._labels_in(column), n, selection
            )
        elif flags := one_hot_columns(self._numbers()):
            used, (labels, classes) = [*flags], encode_labels(hot_classes(flags))
        unlabelled = not (column or classes) and selection.column_rule is not ColumnRule.UNREAD
        if others := [*filter(self._could_be_labels, others if unlabelled else ())]:
            warnings.append(
                f"{selection.source} is read without labels. If one of {listed(others)} holds "
                f"them, name it with {selection.flag('label_column')}."
            )
        self._use_files_beside()
        id_column, ids = self._ids(n)
        samples = Samples.of(
            labels, classes, ids, self._other_columns([id_column, *used], selection.tag_column)
        )
        return ImageSet(self._name, samples, self._unread, warnings, _masks=self._fetch_mask)

    def _other_columns(self, used: list[str], tag_column: str | None) -> Columns:
        schema = self._file.schema_arrow
        names = [name for name in scalar_fields(schema) if name not in used]
        wanted = {*TAG_COLUMNS, column_key(tag_column or "tags")}
        names += [c.name for c in schema if column_key(c.name) in wanted and "list" in str(c.type)]
        source = self._container.describe(self._name)
        return LazyColumns(names, cache(partial(_read_column, self._file, self._features, source)))

    def _use_files_beside(self) -> None:
        """Mark the image files as used that rows give by their paths."""
        if (path := f"{self._image_column}.path") in {c.path for c in self._file.schema}:
            paths = filter(None, self._file.read([path]).flatten().column(0).to_pylist())
            self._container.used.update(r + p for p in paths for r in ("", parent(self._name)))

    def _ids(self, n: int) -> tuple[str, list[str]]:
        """The id column and its ids. Without a column of unique names, the row numbers."""
        stored = {column.path for column in self._file.schema}
        for path in (f"{self._image_column}.path", "id", "image_id", "file_name"):
            if path in stored:
                ids = self._file.read([path]).flatten().column(0).to_pylist()
                if None not in ids and len(set(ids)) == n:
                    return path, list(map(str, ids))
        return "", list(map(str, range(n)))

    def _unread(self, row: int) -> Unread:
        return Unread(partial(self._fetch, row), self._container, [self._name])

    def _fetch(self, row: int) -> Stored:
        try:
            cell = self._cell(row)
        except Exception as error:
            self._group = -1
            if isinstance(error, StorageError):
                raise
            raise UnreadableImageError(f"the parquet file is damaged ({error})") from error
        content, path = (
            (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
        )
        if content is not None:
            return content
        if not path:
            raise UnreadableImageError("the row has neither bytes nor a path")
        beside = parent(self._name) + path
        return fetch_file(self._container, beside if self._container.has(beside) else path)

    def _fetch_mask(self, row: int) -> bytes | None:
        cell = None if self._mask_column is None else self._mask_column[row].as_py()
        return cell["bytes"] if isinstance(cell, dict) else cell

    @cached_property
    def _mask_column(self) -> Any:
        names = [name for name in _image_columns(self._file.schema_arrow) if "mask" in name.lower()]
        return self._file.read(names[:1]).column(0) if names else None

    def _cell(self, row: int) -> Any:
        group = bisect.bisect_right(self._group_starts, row) - 1
        if group != self._group or row < self._block_start:
            self._blocks = self._file.iter_batches(
                self._block_rows[group], [group], [self._image_column], use_threads=False
            )
            self._group, self._block_start, self._block = group, self._group_starts[group], ()
        while row >= self._block_start + len(self._block):
            self._block_start += len(self._block)
            self._block = next(self._blocks).column(0)
        cell = self._block[row - self._block_start].as_py()
        if row + 1 == self._group_starts[-1] and self._container.names != [self._name]:
            self._group, self._block, self._blocks = -1, (), iter(())  # The next shard follows.
        return cell
