"""Embeddings with their samples, checked once where they enter, and checks between two sets."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from ferryman.core.columns import Columns, LazyColumns, array_column, is_scalar, overlay
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.groups import Groups
from ferryman.core.labels import (
    MINUS_ONE,
    UNLABELLED,
    named_labels,
    relabel,
    spelt_as,
)
from ferryman.core.samples import HasSamples, Samples
from ferryman.core.scratch import empty_array, rows_of
from ferryman.core.tags import Tags
from ferryman.core.warnings import warn

OPTIONAL_ARRAYS = ("views", "part", "logits")
EXACT_ENGINE, ENGINE_KEYS = "float32", ("engine", "conversion")
UNREFINED_WIDTH = "unrefined_width"  # A key of `meta`.
_OWN_KEYS = ("embeddings", "labels", "class_names", "ids", "meta", "format")
# Names that a user may have given to the arrays "labels" and "ids".
_OTHER_NAMES = {
    "labels": re.compile(r"y|(.*_)?(labels?|targets?|class(es)?|category)(_id)?", re.I),
    "ids": re.compile(r"(image|img|file)?_?(id|name|path)s?|(image|file)s?", re.I),
}
_LARGEST_VALUE = 1e15  # Squares of larger numbers overflow float32.


@dataclass(frozen=True)
class Embeddings(HasSamples):
    """One vector per row of `samples`. `meta` records how the vectors were made."""

    embeddings: np.ndarray
    samples: Samples
    meta: dict[str, Any] = field(default_factory=dict)
    views: np.ndarray | None = None
    part: np.ndarray | None = None
    logits: np.ndarray | None = None
    name: str = "embeddings"

    def __repr__(self) -> str:
        return f"Embeddings({self.name!r}, {len(self)} × {self.width})"

    @property
    def width(self) -> int:
        return self.embeddings.shape[1]

    @property
    def unrefined(self) -> "Embeddings":
        """Without what refining appended, which sets its own training images apart from new ones.

        Whatever asks whether images are alike, new or shifted must look at these.
        """
        if not (width := self.meta.get(UNREFINED_WIDTH)):
            return self
        views = None if self.views is None else self.views[..., :width]
        return replace(self, embeddings=self.embeddings[:, :width], views=views)

    def take(self, rows: np.ndarray) -> "Embeddings":
        arrays: dict[str, Any] = {
            key: rows_of(getattr(self, key), rows)
            for key in ("embeddings", *OPTIONAL_ARRAYS)
            if getattr(self, key) is not None
        }
        return replace(self, samples=self.samples.take(rows), **arrays)

    def with_labels(self, labels: np.ndarray, class_names: list[str]) -> "Embeddings":
        if self.logits is None:
            return replace(self, samples=self.samples.with_labels(labels, class_names))
        # The columns of the logits follow the first class names, so those keep their places.
        names = list(dict.fromkeys([*self.class_names, *class_names]))
        samples = self.samples.with_labels(relabel(labels, class_names, names), names)
        return replace(self, samples=samples)

    def without_labels(self) -> "Embeddings":
        return self.with_labels(np.full(len(self), UNLABELLED), [])

    def with_columns(self, columns: Columns) -> "Embeddings":
        return replace(self, samples=self.samples.with_columns(columns))

    def with_groups(self, groups: Groups | None) -> "Embeddings":
        return replace(self, samples=replace(self.samples, groups=groups))

    def with_tags(self, tags: Tags | None) -> "Embeddings":
        return replace(self, samples=replace(self.samples, tags=tags))

    def with_logits(self, logits: np.ndarray, columns: list[str]) -> "Embeddings":
        labels, own = labels_as_in(columns, self.labels, self.class_names)
        labels = relabel(labels, own, names := list(dict.fromkeys([*columns, *own])))
        return replace(self, samples=self.samples.with_labels(labels, names), logits=logits)

    @property
    def logit_names(self) -> list[str]:
        return [] if self.logits is None else self.class_names[: self.logits.shape[1]]


def labels_as_in(
    known: Sequence[str], labels: np.ndarray, names: list[str]
) -> tuple[np.ndarray, list[str]]:
    """Labels and class names with the spellings of `known`.

    The label -1 next to 1 counts as a class only if `known` has such a class.
    """
    if known and MINUS_ONE not in known and sorted(names) == [MINUS_ONE, "1"]:
        return relabel(labels, names, ["1"]), ["1"]
    return labels, spelt_as(names, known)


def joined(parts: Sequence[Embeddings]) -> Embeddings:
    """Consecutive parts of one set, put together again."""
    arrays: dict[str, Any] = {
        key: np.concatenate([getattr(part, key) for part in parts])
        for key in ("embeddings", *OPTIONAL_ARRAYS)
        if getattr(parts[0], key) is not None
    }
    samples = Samples.concatenate([part.samples for part in parts], parts[0].class_names)
    return replace(parts[0], samples=samples, **arrays)


def from_arrays(arrays: Mapping[str, Any], name: str, columns: Columns | None = None) -> Embeddings:
    """Check and complete a user's arrays, of which only `embeddings` is required.

    Further arrays with one scalar per row become columns of the samples, along with `columns`.
    """
    if "embeddings" not in arrays:
        raise FerrymanError(
            f"{name} has no array called 'embeddings'. It holds {listed(arrays) or 'nothing'}. "
            "Save the N × d array under that name."
        )
    vectors = _finite(arrays["embeddings"], "embeddings", 2, name)
    given = {
        key: np.asarray(arrays[key])
        for key in ("labels", "ids", *OPTIONAL_ARRAYS)
        if arrays.get(key) is not None
    }
    for key, values in given.items():
        if values.shape[:1] != (len(vectors),):
            raise FerrymanError(
                f"{name}: {key!r} has shape {values.shape}, which does not fit "
                f"{counted(len(vectors), 'embedding')}. Give one entry for each embedding."
            )
    views = _finite(given["views"], "views", 3, name) if "views" in given else None
    if views is not None and views.shape[2] != vectors.shape[1]:
        raise FerrymanError(
            f"{name}: 'views' and 'embeddings' differ in width. Embed both with the same encoder."
        )
    logits = _finite(given["logits"], "logits", 2, name) if "logits" in given else None
    names = arrays.get("class_names")
    labels = given.get("labels", np.full(len(vectors), UNLABELLED))
    if names is None and logits is not None and labels.dtype.kind in "iuf":
        names = range(logits.shape[1])
    labels, names = named_labels(labels, names, name, open_ended="class_names" not in arrays)
    if logits is not None and logits.shape[1] > len(names):
        raise FerrymanError(
            f"{name} has {counted(logits.shape[1], 'column')} of logits but "
            f"{counted(len(names), 'class name')}. Save 'class_names' with one name per column, "
            "in order."
        )
    ids = _texts(given["ids"]) if "ids" in given else map(str, range(len(vectors)))
    meta = dict(arrays.get("meta", {}))
    columns = overlay(_other_columns(arrays, len(vectors), name), columns or {})
    for key, pattern in _OTHER_NAMES.items():
        if key not in arrays and (likely := next(filter(pattern.fullmatch, columns), None)):
            warn(
                f"{name} has no {key}, since {likely!r} is read as an ordinary column. If it "
                f"holds the {key}, call it {key!r}."
            )
    samples = Samples.of(labels, names, list(ids), columns)
    return Embeddings(vectors, samples, meta, views, given.get("part"), logits, name)


def _texts(values: np.ndarray) -> list[str]:
    """Python strings are kept, since NumPy would pad each to the length of the longest."""
    items = values.tolist() if values.dtype == object else []
    return items if {*map(type, items)} == {str} else values.astype(str).tolist()


def _other_columns(arrays: Mapping[str, Any], n: int, name: str) -> Columns:
    """The further arrays that hold one scalar per row. Any others are named in a warning."""
    others = [key for key in arrays if key not in (*_OWN_KEYS, *OPTIONAL_ARRAYS)]
    found = {str(key): v for key in others if (v := _as_vector(arrays[key], n)) is not None}
    if unused := [key for key in others if str(key) not in found]:
        warn(
            f"{name}: the arrays {listed(unused, 25)} are not used. An array is kept as a column "
            "only if it holds one number or text per embedding, and is not pickled. Labels must "
            "be called 'labels', their names 'class_names', and ids 'ids'."
        )
    # Only in Ferryman's own embeddings is `part` the nearest part of DM's reference.
    is_own = dict(arrays.get("meta", {})).get("fingerprint")
    if not is_own and (part := _as_vector(arrays.get("part"), n)) is not None:
        found["part"] = part
    return LazyColumns(found, cache(lambda key: array_column(found[key])))


def _as_vector(values: Any, n: int) -> np.ndarray | None:
    """A copy of `values` if they are `n` scalars, and otherwise None."""
    if isinstance(values, list | tuple):
        values = np.fromiter(values, object)
    if getattr(values, "shape", None) not in ((n,), (n, 1)):
        return None
    vector = np.array(values).ravel()
    return vector if vector.dtype != object or all(map(is_scalar, vector)) else None


def _finite(values: Any, key: str, dimensions: int, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != dimensions or array.dtype.kind not in "fiub" or not array.size:
        raise FerrymanError(
            f"{name}: {key!r} is {array.dtype} of shape {array.shape}. It must be a non-empty "
            f"array of numbers with {dimensions} axes and one row per image."
        )
    rows = array.reshape(len(array), -1)
    extremes = np.stack([rows.min(axis=1), rows.max(axis=1)]).astype(float)
    bad = np.flatnonzero(~(np.abs(extremes) < _LARGEST_VALUE).all(axis=0))
    if len(bad):
        raise FerrymanError(
            f"{name}: {key!r} holds NaN, infinite or extremely large values in "
            f"{counted(len(bad), 'row')}, first in row {bad[0]}. Remove those rows, or embed the "
            "images again."
        )
    if array.dtype == np.float32:
        return array
    (single := empty_array(array.shape, np.float32))[:] = array
    return single


def check_comparable(first: Embeddings, second: Embeddings) -> None:
    """Refuse embeddings that do not share one space."""
    check_space(first.name, first.width, first.meta, second)
    check_engine(first.name, first.meta, second)


def engine_of(meta: Mapping[str, Any]) -> str:
    return str(meta.get("engine") or EXACT_ENGINE)


def engines_apart(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """How the engines behind two sets of Ferryman's embeddings differ, or None."""
    if not (first.get("fingerprint") and second.get("fingerprint")):
        return None
    if engine_of(first) != engine_of(second):
        return f"{engine_of(first)} against {engine_of(second)}"
    alike = first.get("conversion") == second.get("conversion")
    return None if alike else f"{engine_of(first)}, calibrated on different images"


def check_engine(name: str, meta: Mapping[str, Any], other: Embeddings) -> None:
    """Warn if `other` was embedded by a different engine."""
    if apart := engines_apart(meta, other.meta):
        warn(
            f"{name} and {other.name} were embedded by different engines ({apart}), which alone "
            "can look like a shift. Embed both without --fast, or both in one command."
        )


def check_space(name: str, width: int, meta: Mapping[str, Any], other: Embeddings) -> None:
    """Refuse `other` unless it has this width and comes from the same encoder and settings."""
    remedy = "Embed both with the same encoder, --layer, --image-size and --resize."
    if meta.get(UNREFINED_WIDTH):
        remedy = (
            "The first has a refined encoder. Pass the images, or embed them with its folder as "
            "--encoder. To fit a model that takes unrefined embeddings, pass --refine off."
        )
    if width != other.width:
        raise FerrymanError(
            f"The embeddings of {name} have {counted(width, 'dimension')}, but those of "
            f"{other.name} have {other.width:,}. {remedy}"
        )
    ours, theirs = meta.get("fingerprint"), other.meta.get("fingerprint")
    if ours and theirs and ours != theirs:
        raise FerrymanError(
            f"{name} and {other.name} come from different encoders or settings: "
            f"{_origin(meta)} against {_origin(other.meta)}. {remedy}"
        )


def _origin(meta: Mapping[str, Any]) -> str:
    keys = ("encoder", "layer", "image_size", "resize", "fingerprint")
    return "(" + ", ".join(f"{key} {meta[key]}" for key in keys if key in meta) + ")"
