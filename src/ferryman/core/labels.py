"""Labels as positions in a list of class names, with -1 for no label.

Classes are matched by name, and spellings such as `cat`, `Cat` and `cat.` count as one. Labels may
arrive as names, numbers, one-hot rows or lists of one label.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.names import readable
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn

UNLABELLED = -1
_NUMBERED = re.compile(r"""\{?(\d+)(?:\s*[:,;=]\s*|[.)]?\s+)(?:- )?(["']?)(.+?)\2[,}]?""")
MINUS_ONE = "-1"
_SHORT = 2  # In names this short, case tells classes apart: letters, elements, genotypes.
_RARE = 0.1


class NoLabelsError(FerrymanError):
    """No image has a class."""


class SeveralLabelsError(FerrymanError):
    """An image has more than one label."""

    def __init__(self, where: str, labels: Sequence[Any], remedy: str = "") -> None:
        super().__init__(
            f"{where} gives one image several labels: {listed(labels)}. A classifier takes one "
            f"class per image. Keep one label for each image{remedy}. If they are tags, pass "
            "--task tags."
        )


def class_name(value: Any) -> str | None:
    """The class that a cell or array item names, or None for no label."""
    if isinstance(value, bytes):
        value = decode_text(value, f"The label {value[:40]!r}")[0]
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return None
        value = int(value) if float(value).is_integer() else value
    if value is None or (isinstance(value, int | np.integer) and value == UNLABELLED):
        return None
    return unicodedata.normalize("NFC", readable(str(value))) or None


def natural_order(names: Iterable[str]) -> list[str]:
    """Sort names, with whole numbers first and by value."""
    return sorted(names, key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))


def encode_labels(values: Iterable[Any]) -> tuple[np.ndarray, list[str]]:
    """Labels and class names, from one name, number or None per image."""
    names = [class_name(value) for value in values]
    usual = one_spelling_each(Counter(name for name in names if name is not None))
    classes = natural_order(set(usual.values()))
    position = {None: UNLABELLED} | {name: i for i, name in enumerate(classes)}
    return np.array([position[name and usual[name]] for name in names], dtype=np.int64), classes


def relabel(labels: np.ndarray, names: Sequence[str], onto: Sequence[str]) -> np.ndarray:
    """Express labels in another list of classes. A class that it lacks becomes unlabelled."""
    position = {name: i for i, name in enumerate(onto)}
    mapping = [*(position.get(name, UNLABELLED) for name in names), UNLABELLED]
    return np.array(mapping, dtype=np.int64)[labels]


def present_classes(labels: np.ndarray, names: Sequence[str]) -> list[str]:
    """The names of the classes that have an image."""
    return natural_order({names[label] for label in np.unique(labels) if label != UNLABELLED})


def without_numbers(lines: list[str]) -> list[str]:
    """The classes of a list, in order and without numbering such as in "0 apple"."""
    parts = [_NUMBERED.fullmatch(line.strip()) for line in lines]
    named = {int(each[1]): each[3].strip() for each in parts if each}
    first = min(named, default=0)
    consecutive = first in (0, 1) and sorted(named) == list(range(first, first + len(lines)))
    # In "1 star, 2 stars, 3 stars" the numbers are what tells the classes apart.
    if not consecutive or (first and len(set(named.values())) < len(lines)):
        return lines
    return [named[number] for number in sorted(named)]


def named_labels(
    labels: np.ndarray, names: Sequence[Any] | None, source: str, *, open_ended: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Labels and class names from an array of positions in `names`, or else of names.

    With `open_ended`, the labels may name further classes than `names`.
    """
    labels = _one_per_image(labels, 0 if names is None or open_ended else len(names), source)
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
        raise FerrymanError(
            f"{source}: the class names repeat {listed(repeated)}. Give each class its own name."
        )
    if labels.dtype.kind not in "iuf" or open_ended:
        labels, found = encode_labels(labels.tolist())
        classes = list(dict.fromkeys([*classes, *found]))
        return relabel(labels, found, classes), classes
    labels = np.nan_to_num(labels, nan=UNLABELLED)
    wrong = (labels < UNLABELLED) | (labels >= len(classes)) | (labels % 1 != 0)
    if wrong.any():
        raise FerrymanError(
            f"{source}: row {wrong.argmax()} has the label {labels[wrong][0]}, which does not fit "
            f"the {counted(len(classes), 'class name')}. Use 0 to {len(classes) - 1}, or -1 for "
            "no label."
        )
    return labels.astype(np.int64), classes


def are_signs(values: Iterable[Any]) -> bool:
    """Whether the values are exactly -1 and 1, so that -1 is a class and not "no label"."""
    return {"1" if value == "+1" else value for value in values} in ({-1, 1}, {"-1", "1"})


def is_binary(values: np.ndarray) -> bool:
    return values.dtype.kind in "biuf" and bool(((values == 0) | (values == 1)).all())


def _one_per_image(labels: np.ndarray, classes: int, source: str) -> np.ndarray:
    """The labels as a vector: one-hot rows become positions, and lists their one item."""
    if labels.dtype == object and labels.ndim == 1 and any(map(_is_list, labels)):
        labels = _from_lists(labels.tolist(), source)
        if labels.ndim == 1 and all(isinstance(item, int | np.integer) for item in labels):
            labels = labels.astype(np.int64)
    if labels.ndim == 1 or labels.shape[1:] == (1,):
        return labels.ravel()
    if labels.ndim != 2 or not labels.size or not is_binary(labels):
        raise FerrymanError(
            f"{source}: the labels have shape {labels.shape}, which means several values per "
            "image. Give one number or name per image, or one-hot rows of zeros and ones."
        )
    if classes not in (0, labels.shape[1]):
        raise FerrymanError(
            f"{source} has one-hot labels with {labels.shape[1]} columns, but "
            f"{counted(classes, 'class name')}. Give one name per column."
        )
    return _one_hot_positions(labels, source)


def _one_hot_positions(rows: np.ndarray, source: str) -> np.ndarray:
    """The position of the 1 in each row of zeros and ones, or -1 if it has none."""
    counts = np.count_nonzero(rows, axis=1)
    if (counts > 1).any():
        row = int((counts > 1).argmax())
        raise SeveralLabelsError(f"{source}, row {row}", np.flatnonzero(rows[row]).tolist())
    return np.where(counts, rows.argmax(axis=1), UNLABELLED)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _from_lists(values: Sequence[Any], source: str) -> np.ndarray:
    """One-hot vectors as rows of a matrix, or else the one item of each list."""
    lists = [list(v) if _is_list(v) else [] if v is None else [v] for v in values]
    widths = {len(items) for items in lists} - {0}
    if len(widths) == 1 and (width := max(widths)) > 1:
        rows = np.array([items or [0] * width for items in lists], dtype=object)
        if rows.ndim == 2 and ((rows == 0) | (rows == 1)).all():
            return rows.astype(np.int8)
    for row, items in enumerate(lists):
        if len(items) > 1 or any(_is_list(item) or isinstance(item, dict) for item in items):
            raise SeveralLabelsError(f"{source}, row {row}", items)
    return np.array([items[0] if items else UNLABELLED for items in lists], dtype=object)


def one_spelling_each(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each name to the most common spelling of its class."""
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda n: (-counts[n], not n.isascii(), len(n), n.swapcase())):
        plain = _normalised_spelling(name)
        groups[plain if len(plain) <= _SHORT else plain.casefold()].append(name)
    _refuse_rare_case(groups, counts)
    merged = {name: names[0] for names in groups.values() for name in names}
    if changed := [f"{name!r} as {usual!r}" for name, usual in merged.items() if name != usual]:
        warn(f"Different spellings of a class name were merged, reading {', '.join(changed[:8])}.")
    return merged


def spelt_as(names: Sequence[str], known: Collection[str]) -> list[str]:
    """Each of `names` as `known` spells it, wherever exactly one known name fits."""
    candidates = defaultdict(list)
    for name in set(known) - set(names):
        candidates[_spelling_key(name)].append(name)
    keys = [_spelling_key(name) for name in names]
    known, repeats = set(known), Counter(keys)
    return [
        fitting[0]
        if name not in known and len(fitting := candidates[key]) == repeats[key] == 1
        else name
        for name, key in zip(names, keys, strict=True)
    ]


def _refuse_rare_case(groups: Mapping[str, list[str]], counts: Mapping[str, int]) -> None:
    """Refuse a rare `a` among many `A`, which may be a class of its own or a typing error."""
    totals = defaultdict(list)
    for key, names in groups.items():
        totals[key.casefold()].append((sum(map(counts.__getitem__, names)), names[0]))
    pairs = [found for found in totals.values() if len(found) > 1]
    if pairs and all(
        min(found)[0] <= max(1, _RARE * max(found)[0]) < max(found)[0] for found in pairs
    ):
        raise FerrymanError(
            f"The labels {listed(name for _, name in pairs[0])} differ only in case, and one of "
            "them is rare. If they are the same class, use one spelling. Otherwise, rename one "
            "of them."
        )


def _spelling_key(name: str) -> str:
    """A key that ignores case, character width, spacing and final punctuation."""
    return _normalised_spelling(name).casefold()


def _normalised_spelling(name: str) -> str:
    # Only the wide forms, since x² is not x2.
    narrow = "".join(unicodedata.normalize("NFKC", c) if c >= "\u3000" else c for c in name)
    trimmed = re.sub(r"(?<=\w)[.,;。]+$", "", narrow.strip())
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])", "", trimmed)
