"""Embeddings with their ids and labels, checked once where they enter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import (
    UNLABELLED,
    are_signs,
    class_name,
    encode_labels,
    hot_positions,
    is_binary,
    is_list,
    relabel,
    unlisted,
)
from ferryman.core.samples import HasSamples, Samples
from ferryman.core.spellings import MINUS_ONE, spelt_as
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn

OPTIONAL_ARRAYS = ("views", "part", "logits")
EXACT_ENGINE, ENGINE_KEYS = "float32", ("engine", "conversion")
_OWN_KEYS = ("embeddings", "labels", "class_names", "ids", "meta", "format")
_LARGEST_VALUE = 1e15  # Squares of larger numbers overflow float32.


@dataclass(frozen=True)
class Embeddings(HasSamples):
    """A vector for each of the `samples`."""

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

    def take(self, rows: np.ndarray) -> "Embeddings":
        arrays: dict[str, Any] = {
            key: getattr(self, key)[rows]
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
    """With classes spelt as a model or another input does. If that has no class -1, it is none."""
    if known and MINUS_ONE not in known and sorted(names) == [MINUS_ONE, "1"]:
        return relabel(labels, names, ["1"]), ["1"]
    return labels, spelt_as(names, known)


def joined(shares: Sequence[Embeddings]) -> Embeddings:
    """Consecutive pieces of one set, put together again."""
    arrays: dict[str, Any] = {
        key: np.concatenate([getattr(share, key) for share in shares])
        for key in ("embeddings", *OPTIONAL_ARRAYS)
        if getattr(shares[0], key) is not None
    }
    labels = np.concatenate([share.labels for share in shares])
    ids = [i for share in shares for i in share.ids]
    return replace(shares[0], samples=Samples.of(labels, shares[0].class_names, ids), **arrays)


def from_arrays(arrays: Mapping[str, Any], name: str) -> Embeddings:
    """Check and complete a user's arrays, of which only `embeddings` is required."""
    if "embeddings" not in arrays:
        raise FerrymanError(
            f"{name} has no array called 'embeddings', only {listed(arrays) or 'nothing'}. "
            "Save the N × d array under that name."
        )
    vectors = _finite(arrays["embeddings"], "embeddings", 2, name)
    if unused := [key for key in arrays if key not in (*_OWN_KEYS, *OPTIONAL_ARRAYS)]:
        warn(
            f"{name}: the arrays {listed(unused, 25)} are not used. Labels must be called "
            "'labels', their names 'class_names', and ids 'ids'."
        )
    given = {
        key: np.asarray(arrays[key])
        for key in ("labels", "ids", *OPTIONAL_ARRAYS)
        if arrays.get(key) is not None
    }
    for key, values in given.items():
        if values.shape[:1] != (len(vectors),):
            raise FerrymanError(
                f"{name}: {key!r} has shape {values.shape}, for {len(vectors):,} embeddings. "
                "Give one entry for each."
            )
    views = _finite(given["views"], "views", 3, name) if "views" in given else None
    if views is not None and views.shape[2] != vectors.shape[1]:
        raise FerrymanError(f"{name}: 'views' and 'embeddings' differ in width. Embed both alike.")
    logits = _finite(given["logits"], "logits", 2, name) if "logits" in given else None
    names = arrays.get("class_names")
    labels = given.get("labels", np.full(len(vectors), UNLABELLED))
    if names is None and logits is not None and labels.dtype.kind in "iuf":
        names = range(logits.shape[1])
    labels, names = named_labels(labels, names, name, open_ended="class_names" not in arrays)
    if logits is not None and logits.shape[1] > len(names):
        raise FerrymanError(
            f"{name} has {logits.shape[1]} columns of logits but {len(names)} class names. "
            "Save 'class_names' with a name for each column, in order."
        )
    ids = given["ids"].astype(str).tolist() if "ids" in given else map(str, range(len(vectors)))
    meta = dict(arrays.get("meta", {}))
    return Embeddings(
        vectors, Samples.of(labels, names, list(ids)), meta, views, given.get("part"), logits, name
    )


def named_labels(
    labels: np.ndarray, names: Sequence[Any] | None, source: str, *, open_ended: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Interpret stored labels: positions in `names` if there are any, else names themselves."""
    labels = _one_each(labels, 0 if names is None or open_ended else len(names), source)
    for texts in (labels, np.asarray(() if names is None else names)):
        spelt = np.unique(texts).tolist() if texts.dtype.kind == "S" else []
        if not all(decode_text(text, source)[1] for text in spelt):
            warn(not_unicode(source, filter(None, map(class_name, spelt))))
    if names is None or not len(names):
        values = labels.tolist()
        if are_signs(v for v in values if v is not None and v == v):
            values = [MINUS_ONE if value == UNLABELLED else value for value in values]
        return encode_labels(values)
    classes = [class_name(name) or str(name) for name in names]
    if len(set(classes)) < len(classes):
        repeated = {name for name in classes if classes.count(name) > 1}
        raise FerrymanError(f"{source}: the class names repeat {listed(repeated)}. Rename them.")
    if labels.dtype.kind not in "iuf" or open_ended:
        labels, found = encode_labels(labels.tolist())
        classes = list(dict.fromkeys([*classes, *found]))
        return relabel(labels, found, classes), classes
    labels = np.nan_to_num(labels, nan=UNLABELLED)
    wrong = (labels < UNLABELLED) | (labels >= len(classes)) | (labels % 1 != 0)
    if wrong.any():
        raise FerrymanError(
            f"{source}: row {wrong.argmax()} has the label {labels[wrong][0]}, but there are "
            f"{len(classes)} class names. Use 0 to {len(classes) - 1}, or -1 for no label."
        )
    return labels.astype(np.int64), classes


def _one_each(labels: np.ndarray, classes: int, source: str) -> np.ndarray:
    """One-hot rows become positions, and lists of one label that label."""
    if labels.dtype == object and labels.ndim == 1 and any(map(is_list, labels)):
        labels = unlisted(labels.tolist(), source)
        if labels.ndim == 1 and all(isinstance(item, int | np.integer) for item in labels):
            labels = labels.astype(np.int64)
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return labels.ravel()
    if labels.ndim != 2 or not labels.size or not is_binary(labels):
        raise FerrymanError(
            f"{source}: the labels have shape {labels.shape}, which is several values an image. "
            "Give one number or name an image, or one-hot rows of zeros and ones."
        )
    if classes not in (0, labels.shape[1]):
        raise FerrymanError(
            f"{source} has one-hot labels of {labels.shape[1]} columns, but {classes} class names. "
            "Give a name for each column."
        )
    return hot_positions(labels, source)


def _finite(values: Any, key: str, dimensions: int, name: str) -> np.ndarray:
    array = np.asarray(values)
    if array.ndim != dimensions or array.dtype.kind not in "fiub" or not array.size:
        raise FerrymanError(
            f"{name}: {key!r} is {array.dtype} of shape {array.shape}. It must be a non-empty "
            f"array of numbers with {dimensions} axes, one row an image."
        )
    rows = array.reshape(len(array), -1)
    extremes = np.stack([rows.min(axis=1), rows.max(axis=1)]).astype(float)
    bad = np.flatnonzero(~(np.abs(extremes) < _LARGEST_VALUE).all(axis=0))
    if len(bad):
        raise FerrymanError(
            f"{name}: {key!r} holds NaN, infinite or absurdly large values in {len(bad):,} rows, "
            f"first in row {bad[0]}. Remove those rows, or embed the images again."
        )
    return array.astype(np.float32, copy=False)


def check_comparable(first: Embeddings, second: Embeddings) -> None:
    """Refuse embeddings that do not share one space."""
    check_space(first.name, first.width, first.meta, second)
    check_engine(first.name, first.meta, second)


def engine_of(meta: Mapping[str, Any]) -> str:
    return str(meta.get("engine") or EXACT_ENGINE)


def engines_apart(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """How the arithmetic behind two sets of Ferryman's embeddings differs, if it does."""
    if not (first.get("fingerprint") and second.get("fingerprint")):
        return None
    if engine_of(first) != engine_of(second):
        return f"{engine_of(first)} against {engine_of(second)}"
    alike = first.get("conversion") == second.get("conversion")
    return None if alike else f"{engine_of(first)}, calibrated on different images"


def check_engine(name: str, meta: Mapping[str, Any], other: Embeddings) -> None:
    if apart := engines_apart(meta, other.meta):
        warn(
            f"{name} and {other.name} were embedded by different engines ({apart}), which alone "
            "can look like a shift. Embed both without --fast, or both in one command."
        )


def check_space(name: str, width: int, meta: Mapping[str, Any], other: Embeddings) -> None:
    remedy = "Embed both with the same encoder, --layer, --image-size and --resize."
    if width != other.width:
        raise FerrymanError(
            f"{name} has {width} numbers an image and {other.name} has {other.width}. {remedy}"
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
