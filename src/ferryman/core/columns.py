"""The columns of a table of samples besides its ids and targets, such as a slide or a site.

A column is an array of Python strings with one entry per image, and "" where an image has no
value. Equal entries share one string, so a column with few distinct values costs 8 bytes per row.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ferryman.core.names import readable

Columns: TypeAlias = Mapping[str, np.ndarray]


class LazyColumns(Mapping[str, np.ndarray]):
    """Columns that `read` provides on demand, so that a verb which uses none pays nothing."""

    def __init__(self, names: Iterable[str], read: Callable[[str], np.ndarray]) -> None:
        self._names, self._read = dict.fromkeys(names), read

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._names:
            raise KeyError(name)
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # `read` may depend on a file that only this process has open.


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    rows = np.array(rows, np.intp)  # A copy, since it may be used much later.
    return _derived([columns], lambda name: columns[name][rows])


def stack_rows(parts: Sequence[Columns], lengths: Sequence[int]) -> Columns:
    """The columns of consecutive parts. A part that lacks a column has no values in it."""

    def read(name: str) -> np.ndarray:
        pairs = zip(parts, lengths, strict=True)
        return np.concatenate(
            [part[name] if name in part else constant("", n) for part, n in pairs]
        )

    return _derived(parts, read)


def overlay(below: Columns, above: Columns) -> Columns:
    """The columns of both. Where both have a value for an image, the one in `above` is kept."""

    def read(name: str) -> np.ndarray:
        if name not in above or name not in below:
            return above[name] if name in above else below[name]
        values = above[name]
        return np.where(values != "", values, below[name])

    return _derived([below, above], read)


def fill_rows(columns: dict[str, np.ndarray], n: int, rows: Sequence[int], values: Columns) -> None:
    """Write `values` into these rows of `columns`. A column that is new gets `n` rows."""
    for name, cells in values.items():
        if name not in columns:
            columns[name] = constant("", n)
        columns[name][np.array(rows, np.intp)] = cells


def _derived(sources: Sequence[Columns], read: Callable[[str], np.ndarray]) -> Columns:
    """Columns with the names of all `sources`, which stay lazy if any of those is."""
    columns = LazyColumns((name for source in sources for name in source), read)
    is_lazy = any(isinstance(source, LazyColumns) and source for source in sources)
    return columns if is_lazy else dict(columns)


def constant(text: str, n: int) -> np.ndarray:
    return text_column([text]).repeat(n)


def text_column(values: Iterable[Any]) -> np.ndarray:
    """A column from scalars of any type."""
    shared: dict[str, str] = {}
    items = values.tolist() if isinstance(values, np.ndarray) else values
    texts = (item if type(item) is str and item.isascii() else _text(item) for item in items)
    return np.fromiter((shared.setdefault(text, text) for text in texts), object)


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode("utf-8", "surrogateescape")
    elif isinstance(value, float) and value.is_integer():
        value = int(value)  # A gap turns a table's whole numbers into floats.
    text = "" if value is None or value != value else str(value)
    return text if text.isascii() else readable(text).encode("utf-8", "backslashreplace").decode()


def array_column(values: np.ndarray) -> np.ndarray:
    """A column from a one-dimensional array."""
    if values.dtype.kind == "f":  # Through text, so that a float32 of 0.1 stays 0.1.
        values = values.astype(str).astype(float)
    elif values.dtype.kind == "M":
        values = np.where(np.isnat(values), "", values.astype(str))
    return text_column(values)


def is_scalar(value: Any) -> bool:
    """Whether a cell can be part of a column. Lists, records and encoded images cannot."""
    return not isinstance(value, bytes | list | tuple | dict | np.ndarray)


def scalar_fields(schema: Any) -> list[str]:
    """The names of the columns of an Arrow schema that hold text, numbers, flags or times."""
    import pyarrow as pa

    def holds_scalars(kind: Any) -> bool:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        is_text = str(kind) in ("string", "large_string", "string_view")
        return is_text or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)

    return [field.name for field in schema if holds_scalars(field.type)]


def arrow_column(values: Any) -> np.ndarray:
    """A column from a chunked Arrow array of scalars."""
    import pyarrow as pa

    if pa.types.is_floating(values.type):
        return array_column(values.to_numpy())
    if pa.types.is_temporal(values.type):
        values = values.cast(pa.string())
    return text_column(value for chunk in values.chunks for value in chunk.to_pylist())
