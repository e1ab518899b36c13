"""The ways to read each image's group from a column or from its id, as `--groups` takes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ferryman.core.columns import text_column
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.groups import FILE_NAME, FOLDER, Groups
from ferryman.core.samples import Samples
from ferryman.core.warnings import warn
from ferryman.data.groups.names import are_numbered_sources, is_source_word, words_of

_WORD, _GAP = r"[^/_. -]+", r"[_. -]+"
_MOST_WORDS, _MOST_LEVELS, _IDS_SEEN = 6, 3, 200
# Columns that describe an image or its label, and not where it came from.
_ATTRIBUTES = re.compile(
    r"labels?|class(es)?|categor(y|ies)|tags?|types?|kinds?|species|captions?|targets?|"
    r"splits?|subsets?|folds?|sets?|train|test|valid|val|width|height|size|weight|format|"
    r"confidence|scores?|novel|review|engine|annotators?|reviewers?"
)


@dataclass(frozen=True)
class Rule:
    """`text` is a column, `folder` or a regular expression. `by` is what a result calls it."""

    text: str
    by: str

    def values(self, samples: Samples) -> np.ndarray:
        """Each image's group as text, which is empty if it has none."""
        if self.text in samples.columns:
            return samples.columns[self.text]
        search = re.compile(r"^(.*)/" if self.text == FOLDER else self.text).search
        found = map(search, samples.ids)
        return text_column(
            "/".join(filter(None, each.groups() or [each[0]])) if each else "" for each in found
        )

    def groups(self, samples: Samples) -> Groups:
        """An image without a value is a group of its own, named by its id.

        Values that differ only in case or spacing are one group, with its first spelling.
        """
        values, positions = self.values(samples), dict[str | int, int]()
        spelt = {value: "".join(value.casefold().split()) for value in set(values)}
        keys = (spelt[value] or row for row, value in enumerate(values))
        codes = np.fromiter((positions.setdefault(key, len(positions)) for key in keys), np.int64)
        first = np.unique(codes, return_index=True)[1]
        names = (values[row].strip() or samples.ids[row] for row in first)
        return Groups(self.by, codes, np.fromiter(names, object), self.text)


def stated_rule(text: str, samples: Samples, name: str, option: str = "--groups") -> Rule:
    """Check the rule that a user gave for the input `name`."""
    by_spelling = {column.casefold(): column for column in samples.columns}
    text = text if text in samples.columns else by_spelling.get(text.casefold(), text)
    columns = (
        f"Its columns are {listed(samples.columns)}" if samples.columns else "It has no columns"
    )
    remedy = (
        f"{columns}. Give a column, 'folder', or a regular expression whose brackets take the "
        f"group from an id such as {samples.ids[0]!r}."
    )
    try:
        values = (rule := Rule(text, text)).values(samples)
    except re.error as error:
        raise FerrymanError(
            f"{option} {text!r} is neither a column of {name} nor a regular expression ({error}). "
            f"{remedy}"
        ) from error
    is_misspelt_column = text not in (*samples.columns, FOLDER) and re.fullmatch(r"[\w ]+", text)
    if is_misspelt_column or (values == "").all():
        raise FerrymanError(f"{option} {text!r} finds no groups in {name}. {remedy}")
    known = samples.targets.known
    lacking = np.flatnonzero((values == "") & (known if known.any() else True))
    if len(lacking):
        warn(
            f"{option} {text!r} finds no group for {counted(len(lacking), 'image')} of {name}, "
            f"such as {samples.ids[lacking[0]]!r}. Each of them is taken as a group of its own."
        )
    return rule


def offered_rules(samples: Samples) -> Iterator[Rule]:
    """Every rule that might give groups: the columns, then folders, then parts of file names."""
    for column in samples.columns:
        words = words_of(column)
        if not any(map(_ATTRIBUTES.fullmatch, words)) or is_source_word("".join(words[-1:])):
            yield Rule(column, column)
    ids = samples.ids[:: 1 + len(samples) // _IDS_SEEN]
    for level in range(min(_MOST_LEVELS, max(each.count("/") for each in ids))):
        below = rf"(?:/[^/]*){{{level + 1}}}$"
        yield Rule(rf"(?:^|/)([^/]*){below}", FOLDER)
        yield Rule(rf"^(.*){below}", FOLDER)
    names = [re.findall(_WORD, each.rpartition("/")[2]) for each in ids]
    for count in range(min(_MOST_WORDS, int(np.median([*map(len, names)])) - 1)):
        before = rf"(?:{_WORD}{_GAP}){{{count}}}"
        yield Rule(rf"(?:^|/)[_. -]*({before}{_WORD})[^/]*$", FILE_NAME)
        # Names of uneven length may still end alike, as with an augmentation's hash.
        yield Rule(rf"(?:^|/)([^/]+?)(?:{_GAP}{_WORD}){{{count + 2}}}$", FILE_NAME)
        # A bare number further on is a tile's place or an exposure.
        if count and not all(words[count].isdecimal() for words in names if words[count:]):
            yield Rule(rf"(?:^|/)[_. -]*{before}({_WORD})[^/]*$", FILE_NAME)


def names_a_source(groups: Groups) -> bool:
    """Whether the column, or else each group, is called something like `slide` or `patient`."""
    if groups.by not in (FOLDER, FILE_NAME):
        words = [word for word in words_of(groups.by) if word not in ("id", "name", "number", "no")]
        return any(map(is_source_word, words[-1:]))
    return are_numbered_sources(groups.names[np.unique(groups.codes)[:_IDS_SEEN]])


def names_splits(groups: Groups) -> bool:
    """Whether the groups are parts of a data set, such as `train_good` and `test_good`."""
    names = groups.names[np.unique(groups.codes)[:_IDS_SEEN]]
    return all(
        any(map(_ATTRIBUTES.fullmatch, words_of(name))) and not re.search(r"\d", name)
        for name in names
    )
