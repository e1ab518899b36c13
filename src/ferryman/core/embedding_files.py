"""Embeddings on disk, as `.npz` or `.parquet`."""

import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.embeddings import OPTIONAL_ARRAYS, Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, check_format
from ferryman.core.outputs import claim_file

_PARQUET_KEY = b"ferryman"
_ARRAYS = ("embeddings", "labels", "class_names", "ids", "meta", "format", *OPTIONAL_ARRAYS)


def claim_embeddings(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    if path.suffix.lower() not in (".npz", ".parquet") and not is_stream(path):
        raise FerrymanError(f"--out {path} has an unknown ending. Use .npz or .parquet.")
    claim_file(path, _is_as_saved, overwrite, inputs)


def _is_as_saved(path: Path) -> bool:
    """Embeddings of the user's own making, or with an array added, are work."""
    if _kind(path) == "parquet":
        import pyarrow.parquet as pq

        with path.open("rb") as file:
            schema = pq.read_schema(file)
        return _PARQUET_KEY in schema.metadata and set(schema.names) <= set(_ARRAYS)
    with zipfile.ZipFile(path) as archive:
        names = {name.removesuffix(".npy") for name in archive.namelist()}
    return {"embeddings", "meta", "format"} <= names <= set(_ARRAYS)


def save_embeddings(embeddings: Embeddings, path: Path) -> None:
    arrays = {
        key: getattr(embeddings, key)
        for key in ("embeddings", "labels", *OPTIONAL_ARRAYS)
        if getattr(embeddings, key) is not None
    }
    meta = {**embeddings.meta, "format": FORMAT}
    with atomic_path(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            _write_parquet(file, arrays, embeddings, meta)
        else:
            np.savez(
                file,
                **arrays,
                ids=np.array(embeddings.ids, dtype=str),
                class_names=np.array(embeddings.class_names, dtype=str),
                meta=json.dumps(meta),
                format=FORMAT,
            )


def holds_embeddings(path: Path) -> bool:
    """Tell embeddings from images by content. A damaged file is left for a reader to report."""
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
        arrays = {"npz": _read_npz, "npy": _read_npy, "parquet": _read_parquet}[_kind(path)](path)
        meta = dict(arrays.get("meta", {}))
    except FerrymanError:
        raise
    except Exception as error:  # NumPy and Arrow report damage through many types.
        raise FerrymanError(
            f"{path} cannot be read as embeddings ({error}). Restore it, or embed again."
        ) from error
    check_format(meta.get("format", FORMAT), path)
    check_format(arrays.get("format", FORMAT), path)
    return from_arrays(arrays, str(path))


def _kind(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    return {b"PK\x03\x04": "npz", b"\x93NUM": "npy", b"PAR1": "parquet"}.get(start, "")


def _read_npy(path: Path) -> dict[str, Any]:
    return {"embeddings": np.load(path)}


def _read_npz(path: Path) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    with np.load(path) as archive:
        arrays |= dict.fromkeys(archive)  # Unknown ones stay unread, but are named in a warning.
        for key in (key for key in _ARRAYS if key in archive):
            try:
                arrays[key] = archive[key]
            except ValueError as error:
                if "pickle" not in str(error):
                    raise
                raise FerrymanError(
                    f"{path}: {key!r} holds pickled Python objects, which are never loaded. "
                    "Save it as numbers or text, for example with .astype(str)."
                ) from error
    if "meta" in arrays:
        arrays["meta"] = json.loads(arrays["meta"].item())
    if "format" in arrays:
        arrays["format"] = arrays["format"].item()
    return arrays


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
    pq.write_table(pa.table(columns, metadata={_PARQUET_KEY: json.dumps(header)}), file)


def _read_parquet(path: Path) -> dict[str, Any]:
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
    return arrays | dict.fromkeys(key for key in table.column_names if key not in _ARRAYS)
