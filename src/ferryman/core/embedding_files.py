"""Embeddings on disk, as `.npz`, `.parquet` or a folder of parquet parts.

A column of the samples, such as `slide`, is stored as `column.slide`, so that its name cannot clash
with an array such as `part` or `labels`. `column_names` lists those that Ferryman wrote.
"""

import json
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from ferryman.core import scratch
from ferryman.core.addresses import StorageError
from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.columns import LazyColumns, text_column
from ferryman.core.embedding_tables import (
    ARRAYS,
    COLUMN,
    COLUMN_NAMES,
    HEADER_KEY,
    Contents,
    blocks_of,
    joined_schema,
    read_parquet,
    row_arrays,
    table_of,
    write_tables,
)
from ferryman.core.embeddings import OPTIONAL_ARRAYS, Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, check_format
from ferryman.core.outputs import claim_file
from ferryman.core.parts import EMBEDDINGS, finished_parts, is_part_folder

_KINDS = {b"PK\x03\x04": "npz", b"\x93NUM": "npy", b"PAR1": "parquet"}
_BYTES_AT_A_TIME = 2**24
_WIDEST_TEXT = 128  # NumPy pads every text in an array to the length of the longest.


def claim_embeddings(path: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse an --out that has an unknown ending, or that holds a user's own work."""
    if path.suffix.lower() not in (".npz", ".parquet") and not is_stream(path):
        raise FerrymanError(
            f"--out {path} has an unknown ending. Use .npz or .parquet, or end it with / for a "
            "folder of parts."
        )
    claim_file(path, _is_as_saved, overwrite, inputs)


def _is_as_saved(path: Path) -> bool:
    """Whether Ferryman wrote the file, and nobody has added an array to it since."""
    if _kind(path) == "parquet":
        import pyarrow.parquet as pq

        with path.open("rb") as file:
            schema = pq.read_schema(file)
        columns = json.loads(schema.metadata[HEADER_KEY]).get(COLUMN_NAMES, ())
        return set(schema.names) <= {*ARRAYS, *(COLUMN + name for name in columns)}
    with np.load(path, mmap_mode="r") as archive:
        own = {*ARRAYS, COLUMN_NAMES, *(COLUMN + n for n in archive.get(COLUMN_NAMES, ()))}
        return {"embeddings", "meta", "format"} <= set(archive) <= own


def save_embeddings(embeddings: Embeddings, path: Path) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            write_tables(file, (table := table_of(embeddings)).schema, [table])
        else:
            _write_npz(file, [embeddings])


def join_parts(files: Sequence[Path], path: Path) -> None:
    """Write parquet parts as one file, without holding them all in memory."""
    import pyarrow as pa

    with atomic_path(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            tables = (pa.Table.from_batches([block]) for block in blocks_of(files))
            write_tables(file, joined_schema(files)[0], tables)
        else:
            _write_npz(file, _Loaded(files))


class _Loaded:
    """The parts, each of which is loaded anew whenever it is reached."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def __iter__(self) -> Iterator[Embeddings]:
        return map(load_embeddings, self._files)


def holds_embeddings(path: Path) -> bool:
    """Whether a file or a folder holds embeddings. A damaged one is left for a reader to report."""
    with suppress(OSError), path.open("rb") as file:
        return is_embedding_file(file)
    return is_part_folder(path)


def is_embedding_file(file: IO[bytes]) -> bool:
    try:
        kind = _KINDS.get(file.read(4))
        file.seek(0)
        if kind == "npz":
            return "embeddings.npy" in zipfile.ZipFile(file).namelist()
        if kind == "npy":
            return len(_array_header(file)[0]) == 2
        if kind == "parquet":
            import pyarrow.parquet as pq

            return "embeddings" in pq.read_schema(file).names
    except StorageError:
        raise
    except Exception:
        return False
    return False


def load_embeddings(path: Path) -> Embeddings:
    try:
        if path.is_dir():
            arrays, columns = read_parquet(finished_parts(path, EMBEDDINGS))
        elif (kind := _kind(path)) == "parquet":
            arrays, columns = read_parquet([path])
        else:
            arrays, columns = {"npz": _read_npz, "npy": _read_npy}[kind](path)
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
        return _KINDS.get(file.read(4), "")


def _array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    npy = np.lib.format
    is_first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(file)


def _read_npy(path: Path) -> Contents:
    with path.open("rb") as file:
        return {"embeddings": _read_array(file)}, {}


def _read_array(file: IO[bytes]) -> np.ndarray:
    shape, in_columns, kind = _array_header(file)
    if in_columns or kind.hasobject or math.prod(shape) * kind.itemsize <= scratch.LARGE_ARRAY:
        file.seek(0)
        return np.lib.format.read_array(file)
    values = scratch.empty_array(shape, kind)
    for block in np.array_split(values, min(len(values), values.nbytes // _BYTES_AT_A_TIME + 1)):
        block[:] = np.frombuffer(file.read(block.nbytes), kind).reshape(block.shape)
    return values


def _write_npz(file: IO[bytes], parts: Iterable[Embeddings]) -> None:
    """It goes through the `parts` once for each array that has rows."""
    first, n, longest = next(iter(parts)), 0, 1
    columns: dict[str, list[np.ndarray]] = {name: [] for name in first.samples.columns}
    for part in parts:
        n, longest = n + len(part), max(longest, *map(len, part.ids))
        for name, pieces in columns.items():
            pieces.append(part.samples.columns[name])
    small: dict[str, Any] = {
        "class_names": np.array(first.class_names, dtype=str),
        "format": FORMAT,
    }
    small["meta"] = json.dumps(first.meta | {"format": FORMAT})
    if columns:
        small[COLUMN_NAMES] = np.array([*columns], dtype=str)
        small |= {COLUMN + name: _packed(np.concatenate(each)) for name, each in columns.items()}
    with zipfile.ZipFile(file, "w") as archive:
        for key in row_arrays(first):
            _add_array(archive, key, n, (getattr(part, key) for part in parts))
        _add_array(archive, "ids", n, (np.array(part.ids, f"U{longest}") for part in parts))
        for key, values in small.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(values), allow_pickle=False)


def _add_array(archive: zipfile.ZipFile, key: str, n: int, pieces: Iterator[np.ndarray]) -> None:
    first = next(pieces)
    header = {"descr": first.dtype.str, "fortran_order": False, "shape": (n, *first.shape[1:])}
    with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, header)
        for piece in chain([first], pieces):
            for block in np.array_split(piece, 1 + piece.nbytes // _BYTES_AT_A_TIME):
                member.write(block.astype(first.dtype, copy=False).tobytes())


def _packed(column: np.ndarray) -> np.ndarray:
    """A column as an array of text or, if it has long entries, as the bytes of a JSON list."""
    if max(map(len, column), default=0) <= _WIDEST_TEXT:
        return column.astype(str)
    return np.frombuffer(json.dumps(column.tolist()).encode(), np.uint8)


def _read_npz(path: Path) -> Contents:
    with np.load(path) as archive:
        names = [name for name in archive.get(COLUMN_NAMES, ()) if COLUMN + name in archive]
        packed = {str(name): archive[COLUMN + name] for name in names}
        stored = {COLUMN_NAMES, *(COLUMN + name for name in names)} if names else set()
        arrays = {key: _npz_array(archive, key, path) for key in archive if key not in stored}
    for name, values in packed.items():
        if values.dtype == np.uint8:
            packed[name] = values = text_column(json.loads(values.tobytes()))
        # Someone may have dropped rows from the other arrays.
        if values.shape != np.shape(arrays.get("embeddings", ()))[:1]:
            arrays[COLUMN + name] = None
    if "meta" in arrays:
        arrays["meta"] = json.loads(arrays["meta"].item())
    if "format" in arrays:
        arrays["format"] = arrays["format"].item()
    fitting = (name for name in packed if COLUMN + name not in arrays)
    return arrays, LazyColumns(fitting, cache(lambda name: text_column(packed[name])))


def _npz_array(archive: Any, key: str, path: Path) -> Any:
    """One array, or None for an unknown one that cannot be a column."""
    if key not in ARRAYS:
        return archive[key] if _is_plain_vector(archive, key) else None
    try:
        if key not in ("embeddings", *OPTIONAL_ARRAYS):
            return archive[key]
        with archive.zip.open(f"{key}.npy") as file:
            return _read_array(file)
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
            shape, _, kind = _array_header(file)
    except (KeyError, ValueError):
        return False
    return shape[1:] in ((), (1,)) and not kind.hasobject
