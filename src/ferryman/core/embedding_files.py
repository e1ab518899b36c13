"""Embeddings on disk, as `.npz` or `.parquet`.

A column of the samples, such as `slide`, is stored as `column.slide`, so that its name cannot clash
with an array such as `part` or `labels`. `column_names` lists those that Ferryman wrote.
"""

import json
import zipfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.columns import Columns, LazyColumns, arrow_column, scalar_fields, text_column
from ferryman.core.embeddings import OPTIONAL_ARRAYS, Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, check_format
from ferryman.core.outputs import claim_file

_PARQUET_KEY = b"ferryman"
_ARRAYS = ("embeddings", "labels", "class_names", "ids", "meta", "format", *OPTIONAL_ARRAYS)
_COLUMN, _COLUMN_NAMES = "column.", "column_names"
_WIDEST_TEXT = 128  # NumPy pads every text in an array to the length of the longest.
_Contents = tuple[dict[str, Any], Columns]  # The arrays, and the columns that are not among them.


def claim_embeddings(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse an --out that has an unknown ending, or that holds a user's own work."""
    if path.suffix.lower() not in (".npz", ".parquet") and not is_stream(path):
        raise FerrymanError(f"--out {path} has an unknown ending. Use .npz or .parquet.")
    claim_file(path, _is_as_saved, overwrite, inputs)


def _is_as_saved(path: Path) -> bool:
    """Whether Ferryman wrote the file, and nobody has added an array to it since."""
    if _kind(path) == "parquet":
        import pyarrow.parquet as pq

        with path.open("rb") as file:
            schema = pq.read_schema(file)
        columns = json.loads(schema.metadata[_PARQUET_KEY]).get(_COLUMN_NAMES, ())
        return set(schema.names) <= {*_ARRAYS, *(_COLUMN + name for name in columns)}
    with np.load(path, mmap_mode="r") as archive:
        own = {*_ARRAYS, _COLUMN_NAMES, *(_COLUMN + n for n in archive.get(_COLUMN_NAMES, ()))}
        return {"embeddings", "meta", "format"} <= set(archive) <= own


def save_embeddings(embeddings: Embeddings, path: Path) -> None:
    arrays = {
        key: getattr(embeddings, key)
        for key in ("embeddings", "labels", *OPTIONAL_ARRAYS)
        if getattr(embeddings, key) is not None
    }
    write = _write_parquet if path.suffix.lower() == ".parquet" else _write_npz
    with atomic_path(path) as partial, partial.open("wb") as file:
        write(file, arrays, embeddings, {**embeddings.meta, "format": FORMAT})


def holds_embeddings(path: Path) -> bool:
    """Whether a file holds embeddings. A damaged file is left for a reader to report."""
    try:
        kind = _kind(path)
        if kind == "npz":
            with zipfile.ZipFile(path) as archive:
                return "embeddings.npy" in archive.namelist()
        if kind == "npy":
            return np.load(path, mmap_mode="r").ndim == 2
        if kind == "parquet":
            import pyarrow.parquet as pq

            with path.open("rb") as file:
                return "embeddings" in pq.read_schema(file).names
    except Exception:
        return False
    return False


def load_embeddings(path: Path) -> Embeddings:
    try:
        read = {"npz": _read_npz, "npy": _read_npy, "parquet": _read_parquet}[_kind(path)]
        arrays, columns = read(path)
        meta = dict(arrays.get("meta", {}))
    except FerrymanError:
        raise
    except Exception as error:  # NumPy and Arrow report damage through many types.
        raise FerrymanError(
            f"{path} cannot be read as embeddings ({error}). Restore it, or embed the images again."
        ) from error
    check_format(meta.get("format", FORMAT), path)
    check_format(arrays.get("format", FORMAT), path)
    return from_arrays(arrays, str(path), columns)


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    return {b"PK\x03\x04": "npz", b"\x93NUM": "npy", b"PAR1": "parquet"}.get(start, "")


def _read_npy(path: Path) -> _Contents:
    return {"embeddings": np.load(path)}, {}


def _write_npz(
    file: Any, arrays: dict[str, np.ndarray], embeddings: Embeddings, meta: dict[str, Any]
) -> None:
    stored: dict[str, Any] = arrays | {
        "ids": np.array(embeddings.ids, dtype=str),
        "class_names": np.array(embeddings.class_names, dtype=str),
    }
    if columns := embeddings.samples.columns:
        stored[_COLUMN_NAMES] = np.array([*columns], dtype=str)
        stored |= {_COLUMN + name: _packed(values) for name, values in columns.items()}
    np.savez(file, **stored, meta=json.dumps(meta), format=FORMAT)


def _packed(column: np.ndarray) -> np.ndarray:
    """A column as an array of text or, if it has long entries, as the bytes of a JSON list."""
    if max(map(len, column), default=0) <= _WIDEST_TEXT:
        return column.astype(str)
    return np.frombuffer(json.dumps(column.tolist()).encode(), np.uint8)


def _read_npz(path: Path) -> _Contents:
    with np.load(path) as archive:
        names = [name for name in archive.get(_COLUMN_NAMES, ()) if _COLUMN + name in archive]
        packed = {str(name): archive[_COLUMN + name] for name in names}
        stored = {_COLUMN_NAMES, *(_COLUMN + name for name in names)} if names else set()
        arrays = {key: _npz_array(archive, key, path) for key in archive if key not in stored}
    for name, values in packed.items():
        if values.dtype == np.uint8:
            packed[name] = values = text_column(json.loads(values.tobytes()))
        # Someone may have dropped rows from the other arrays.
        if values.shape != np.shape(arrays.get("embeddings", ()))[:1]:
            arrays[_COLUMN + name] = None
    if "meta" in arrays:
        arrays["meta"] = json.loads(arrays["meta"].item())
    if "format" in arrays:
        arrays["format"] = arrays["format"].item()
    fitting = (name for name in packed if _COLUMN + name not in arrays)
    return arrays, LazyColumns(fitting, cache(lambda name: text_column(packed[name])))


def _npz_array(archive: Any, key: str, path: Path) -> Any:
    """One array, or None for an unknown one that cannot be a column."""
    if key not in _ARRAYS:
        return archive[key] if _is_plain_vector(archive, key) else None
    try:
        return archive[key]
    except ValueError as error:
        if "pickle" not in str(error):
            raise
        raise FerrymanError(
            f"{path}: {key!r} holds pickled Python objects, which are never loaded. "
            "Save it as numbers or text, for example with .astype(str)."
        ) from error


def _is_plain_vector(archive: Any, key: str) -> bool:
    """Whether an array has one axis and is not pickled. Only its header is read: it may be huge."""
    try:
        with archive.zip.open(f"{key}.npy") as file:
            np.lib.format.read_magic(file)
            shape, _, kind = np.lib.format.read_array_header_1_0(file)
    except (KeyError, ValueError):
        return False
    return shape[1:] in ((), (1,)) and not kind.hasobject


def _write_parquet(
    file: Any, arrays: dict[str, np.ndarray], embeddings: Embeddings, meta: dict[str, Any]
) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Arrow holds only valid Unicode, so the header keeps the exact form of other file names.
    ids = [each.encode("utf-8", "backslashreplace").decode() for each in embeddings.ids]
    exact = {text: each for text, each in zip(ids, embeddings.ids, strict=True) if text != each}
    columns = {"ids": pa.array(ids, pa.string())}
    for key, values in arrays.items():
        column = pa.array(values.ravel())
        for length in values.shape[:0:-1]:
            column = pa.FixedSizeListArray.from_arrays(column, length)
        columns[key] = column
    header = {"format": FORMAT, "meta": meta, "class_names": embeddings.class_names}
    header |= {"exact_ids": exact} if exact else {}
    if others := embeddings.samples.columns:
        header[_COLUMN_NAMES] = [*others]
        columns |= {_COLUMN + name: pa.array(v, pa.string()) for name, v in others.items()}
    pq.write_table(pa.table(columns, metadata={_PARQUET_KEY: json.dumps(header)}), file)


def _read_parquet(path: Path) -> _Contents:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with path.open("rb") as file:  # Arrow cannot open a name that is not UTF-8.
        table = pq.ParquetFile(file).read()
    arrays = json.loads((table.schema.metadata or {}).get(_PARQUET_KEY, b"{}"))
    for key in {"embeddings", "labels", "ids", *OPTIONAL_ARRAYS} & set(table.column_names):
        column = table[key].combine_chunks()
        shape = [len(column)]
        while pa.types.is_nested(column.type):
            lengths = column.value_lengths().unique().to_pylist()
            if len(lengths) != 1:
                raise ValueError(f"the rows of {key!r} are missing or differ in length")
            shape.append(lengths[0])
            column = column.flatten()
        arrays[key] = column.to_numpy(zero_copy_only=False).reshape(shape)
    if exact := arrays.pop("exact_ids", None):
        arrays["ids"] = np.array([exact.get(each, each) for each in arrays["ids"]])
    scalars = set(scalar_fields(table.schema))
    others = [key for key in table.column_names if key not in _ARRAYS]
    arrays |= dict.fromkeys(key for key in others if key not in scalars)
    own = {_COLUMN + name: name for name in arrays.pop(_COLUMN_NAMES, ())}
    values = {own.get(key, key): table[key] for key in others if key in scalars}
    return arrays, LazyColumns(values, cache(lambda name: arrow_column(values[name])))
