"""Embeddings as Arrow tables and parquet files, which are read and written a block at a time."""

import json
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from ferryman.core.columns import Columns, LazyColumns, arrow_column, scalar_fields
from ferryman.core.embeddings import OPTIONAL_ARRAYS, Embeddings
from ferryman.core.formats import FORMAT
from ferryman.core.scratch import empty_array

HEADER_KEY = b"ferryman"
ARRAYS = ("embeddings", "labels", "class_names", "ids", "meta", "format", *OPTIONAL_ARRAYS)
COLUMN, COLUMN_NAMES = "column.", "column_names"
Contents = tuple[dict[str, Any], Columns]  # The arrays, and the columns that are not among them.
_ROWS = 4_096
_ROW_ARRAYS = ("embeddings", "labels", *OPTIONAL_ARRAYS)


def row_arrays(data: Embeddings) -> dict[str, np.ndarray]:
    return {key: getattr(data, key) for key in _ROW_ARRAYS if getattr(data, key) is not None}


def valid_ids(ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Arrow holds only valid Unicode. The dictionary leads back to other file names."""
    valid = [each.encode("utf-8", "backslashreplace").decode() for each in ids]
    return valid, {text: each for text, each in zip(valid, ids, strict=True) if text != each}


def arrow_array(values: np.ndarray) -> Any:
    import pyarrow as pa

    column = pa.array(values.ravel())
    for length in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, length)
    return column


def numpy_array(column: Any, key: str) -> np.ndarray:
    import pyarrow as pa

    shape = [len(column)]
    while pa.types.is_nested(column.type):
        lengths = column.value_lengths().unique().to_pylist()
        if len(lengths) != 1:
            raise ValueError(f"the rows of {key!r} are missing or differ in length")
        shape.append(lengths[0])
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def header_of(schema: Any) -> dict[str, Any]:
    return json.loads((schema.metadata or {}).get(HEADER_KEY, b"{}"))


def with_header(table: Any, header: dict[str, Any]) -> Any:
    return table.replace_schema_metadata({HEADER_KEY: json.dumps(header)})


def table_of(data: Embeddings) -> Any:
    import pyarrow as pa

    ids, exact = valid_ids(data.ids)
    columns = {"ids": pa.array(ids, pa.string())}
    columns |= {key: arrow_array(values) for key, values in row_arrays(data).items()}
    meta = data.meta | {"format": FORMAT}
    header = {"format": FORMAT, "meta": meta, "class_names": data.class_names}
    header |= {"exact_ids": exact} if exact else {}
    if others := data.samples.columns:
        header[COLUMN_NAMES] = [*others]
        columns |= {COLUMN + name: pa.array(v, pa.string()) for name, v in others.items()}
    return with_header(pa.table(columns), header)


def write_tables(file: IO[bytes], schema: Any, tables: Iterable[Any]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # A dictionary does not shrink real numbers, and takes long to try.
    plain = [each.name for each in schema if not pa.types.is_nested(each.type)]
    with pq.ParquetWriter(file, schema, use_dictionary=plain) as writer:
        for table in tables:
            writer.write_table(table, _ROWS)


def joined_schema(files: Sequence[Path]) -> tuple[Any, int]:
    """The schema of the parts of one set, and their number of rows."""
    import pyarrow.parquet as pq

    schemas, exact, n = list[Any](), dict[str, str](), 0
    for path in files:
        with path.open("rb") as file:  # Arrow cannot open a name that is not UTF-8.
            part = pq.ParquetFile(file)
        schemas, n = schemas or [part.schema_arrow], n + part.metadata.num_rows
        exact |= header_of(part.schema_arrow).get("exact_ids", {})
    header = {k: v for k, v in header_of(schemas[0]).items() if k != "warnings"}
    header |= {"exact_ids": exact} if exact else {}
    return schemas[0].with_metadata({HEADER_KEY: json.dumps(header)}), n


def blocks_of(files: Sequence[Path], columns: list[str] | None = None) -> Iterable[Any]:
    import pyarrow.parquet as pq

    for path in files:
        with path.open("rb") as file:
            part = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            yield from part.iter_batches(_ROWS, columns=columns, use_threads=False)


def read_parquet(files: Sequence[Path]) -> Contents:
    import pyarrow as pa

    schema, n = joined_schema(files)
    arrays = header_of(schema)
    for key in {"ids", *_ROW_ARRAYS} & {*schema.names}:
        arrays[key] = _gathered(files, key, n, pa.types.is_nested(schema.field(key).type))
    if exact := arrays.pop("exact_ids", None):
        arrays["ids"] = np.array([exact.get(each, each) for each in arrays["ids"]], object)
    scalars = set(scalar_fields(schema))
    others = [key for key in schema.names if key not in ARRAYS]
    arrays |= dict.fromkeys(key for key in others if key not in scalars)
    own = {COLUMN + name: name for name in arrays.pop(COLUMN_NAMES, ())}
    values = {own.get(key, key): _column(files, key) for key in others if key in scalars}
    return arrays, LazyColumns(values, cache(lambda name: arrow_column(values[name])))


def _column(files: Sequence[Path], key: str) -> Any:
    import pyarrow as pa

    return pa.chunked_array([block.column(0) for block in blocks_of(files, [key])])


def _gathered(files: Sequence[Path], key: str, n: int, is_nested: bool) -> np.ndarray:
    if not n:
        return np.empty(0)
    if not is_nested:
        return numpy_array(_column(files, key).combine_chunks(), key)
    whole, done = None, 0
    for block in blocks_of(files, [key]):
        values = numpy_array(block.column(0), key)
        whole = empty_array((n, *values.shape[1:]), values.dtype) if whole is None else whole
        if values.shape[1:] != whole.shape[1:] or values.dtype != whole.dtype:
            raise ValueError(f"the rows of {key!r} are missing or differ in length")
        whole[done : (done := done + len(values))] = values
    return np.asarray(whole)
