"""The images, ids and labels in one parquet file."""

import bisect
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ferryman.core.embeddings import named_labels
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.samples import Samples
from ferryman.core.warnings import collecting
from ferryman.data.choice import LABEL_WORDS, Choice, ColumnRule
from ferryman.data.containers.base import Container
from ferryman.data.decoding import RawImage, UnreadableImageError
from ferryman.data.images import ImageSet
from ferryman.data.layouts.image_files import fetch_file, parent
from ferryman.data.layouts.stored_labels import hot_columns, labels_if_readable

_BLOCK_BYTES = 2**25


def image_columns(schema: Any) -> list[str]:
    import pyarrow as pa

    return [
        column.name
        for column in schema
        if (pa.types.is_struct(column.type) and column.type.get_field_index("bytes") >= 0)
        or column.type in (pa.binary(), pa.large_binary())
    ]


class Shard:
    """One file. Images are read a block at a time, so memory does not grow with the file."""

    def __init__(self, container: Container, name: str) -> None:
        import pyarrow.parquet as pq

        self._container, self._name = container, name
        try:
            self._file = pq.ParquetFile(self._source(), buffer_size=2**20, pre_buffer=False)
            header = (self._file.schema_arrow.metadata or {}).get(b"huggingface", b"{}")
            self._features = json.loads(header).get("info", {}).get("features", {})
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

    def _source(self) -> Any:
        return self._container.local_path(self._name) or self._container.open(self._name)

    def _find_image_column(self) -> str:
        found = image_columns(self._file.schema_arrow)
        usual = [name for name in found if name.lower() in ("image", "img")]
        if len(usual or found) != 1:
            raise FerrymanError(
                f"{self._container.describe(self._name)} has {len(found)} image columns among "
                f"{listed(self.columns)}. It needs one, called 'image', of encoded image files."
            )
        return (usual or found)[0]

    def _labels_in(self, column: str) -> tuple[np.ndarray, list[str]]:
        values = self._file.read([column])[column].to_numpy()
        feature = self._features.get(column, {})
        # A list of classes keeps their names one level down.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        source = f"{self._container.describe(self._name)}, column {column!r}"
        if len(values) and isinstance(values[0], dict):
            raise FerrymanError(f"{source} holds several values an image. Choose another column.")
        return named_labels(values, feature.get("names"), source)

    def _could_be_labels(self, column: str) -> bool:
        if column in image_columns(self._file.schema_arrow):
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

    def images(self, choice: Choice) -> ImageSet:
        others = [column for column in self.columns if column != self._image_column]
        likely = [
            column
            for column in others
            if column not in ("domain", "split")
            and ("names" in self._features.get(column, {}) or column.lower() in LABEL_WORDS)
        ]
        n = self._group_starts[-1]
        column = choice.pick_label_column(others, likely)
        labels, classes, warnings = np.full(n, -1), list[str](), list[str]()
        if column:
            labels, classes, warnings = labels_if_readable(
                lambda: self._labels_in(column), n, choice
            )
        elif hot := hot_columns(self._numbers()):
            labels, classes = hot
        unlabelled = not (column or classes) and choice.column_rule is not ColumnRule.UNREAD
        if others := [*filter(self._could_be_labels, others if unlabelled else ())]:
            warnings.append(
                f"{choice.source} is read without labels. If one of {listed(others)} holds them, "
                f"name it with {choice.flag('label_column')}."
            )
        self._use_files_beside()
        return ImageSet(
            self._name, Samples.of(labels, classes, self._ids(n)), self._fetch, warnings
        )

    def _use_files_beside(self) -> None:
        """Rows may hold only the paths of their images."""
        if (path := f"{self._image_column}.path") in {c.path for c in self._file.schema}:
            paths = filter(None, self._file.read([path]).flatten().column(0).to_pylist())
            self._container.used.update(r + p for p in paths for r in ("", parent(self._name)))

    def _ids(self, n: int) -> list[str]:
        """The stored file names where they tell every row apart, else the row numbers."""
        stored = {column.path for column in self._file.schema}
        for path in (f"{self._image_column}.path", "id", "image_id", "file_name"):
            if path in stored:
                ids = self._file.read([path]).flatten().column(0).to_pylist()
                if None not in ids and len(set(ids)) == n:
                    return list(map(str, ids))
        return list(map(str, range(n)))

    def _fetch(self, row: int) -> RawImage:
        try:
            cell = self._cell(row)
        except Exception as error:
            self._group = -1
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
