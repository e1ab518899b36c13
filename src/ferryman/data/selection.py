"""Which split, domain and label column of a source to read."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn
from ferryman.data.groups.names import are_numbered_sources

ALL = "all"
USUAL_COLUMNS = ("label", "fine_label", "labels")
LABEL_WORDS = ("class", "category", "target", "cls", "y", "class_name", "label_name", "class_id")
_SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev", "crossval"),
    "test": ("test", "testing", "eval", "evaluation", "t10k"),
    "unlabeled": ("unlabeled", "unlabelled", "unsupervised"),
}
_SPLITS = {word: split for split, words in _SPLIT_SPELLINGS.items() for word in words}


def column_key(header: str) -> str:
    """A header in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", header.strip().casefold())


def split_called(word: str) -> str | None:
    """The standard name of the split that a word such as `val` means, or None."""
    return _SPLITS.get(word.lower())


def split_in(file_name: str) -> str | None:
    """The split that a path such as `data/train-00000-of-00002.parquet` names, innermost first."""
    words = reversed(re.findall(r"t10k|[a-z]+", file_name.lower()))
    return next(filter(None, map(split_called, words)), None)


class WhichColumnError(FerrymanError):
    """The labels could be read if their column were named."""


class ColumnRule(Enum):
    """What happens if a source lacks the column that --label-column names."""

    REQUIRED = auto()  # An error.
    SHARED = auto()  # It is meant for another input, unless this one has label columns too.
    PREFERRED = auto()  # The usual label column is read instead.
    UNREAD = auto()  # Nothing, since the source's own labels are not used.


@dataclass
class Selection:
    """A user's selection within one source. It records which options a layout has used."""

    source: str
    split: str | None = None
    domain: str | None = None
    label_column: str | None = None
    prefix: str = ""  # As in --source-split.
    merge_domains: bool = False  # Take every domain when none is named.
    column_rule: ColumnRule = ColumnRule.REQUIRED
    # Read masks and band files as ordinary images, as older runs and embeddings did.
    every_file: bool = False
    for_defects: bool = False  # Masks are wanted, and only `train` unless a split is named.
    tag_column: str | None = None  # A column of lists to keep, besides those with a usual name.
    found_column: bool = False
    _used: set[str] = field(default_factory=set)
    _excluded: set[str] = field(default_factory=set)

    def flag(self, option: str) -> str:
        return "--label-column" if option == "label_column" else f"--{self.prefix}{option}"

    @property
    def needs_labels(self) -> bool:
        """Whether labels that cannot be read are a reason to refuse the images."""
        return self.column_rule in (ColumnRule.REQUIRED, ColumnRule.SHARED)

    def has_picked(self, option: str) -> bool:
        return option in self._used

    def is_excluded(self, name: str) -> bool:
        """Whether a file belongs to a split or domain that was not chosen."""
        splits = {split_called(option) for option in self._excluded} - {None}
        return bool(self._excluded & {*name.split("/")[:-1]}) or split_in(name) in splits

    def pick(self, option: str, present: Iterable[str]) -> list[str]:
        """The splits or domains to read, out of those that are `present`."""
        self._used.add(option)
        chosen = self._pick(option, options := sorted(set(present)))
        self._excluded.update(set(options) - set(chosen))
        return chosen

    def _pick(self, option: str, options: list[str]) -> list[str]:
        wanted = getattr(self, option)
        if wanted in options:
            return [wanted]
        merge = len(options) == 1 or (
            option == "domain" and (self.merge_domains or are_numbered_sources(options))
        )
        if wanted == ALL or (wanted is None and merge):
            return options
        training = [name for name in options if split_called(name) == "train"]
        if wanted is None and self.for_defects and option == "split" and training:
            warn(f"{self.source}: only the split {training[0]!r} is used. For more, pass --split.")
            return training[:1]
        if wanted is None:
            raise FerrymanError(
                f"{self.source} holds the {option}s {listed(options, 25)}. "
                f"Choose one with {self.flag(option)}, or pass {self.flag(option)} {ALL}."
            )
        same = split_called(wanted) if option == "split" else None
        if matches := [name for name in options if same and split_called(name) == same]:
            return matches[:1]
        raise FerrymanError(
            f"{self.source} has no {option} {wanted!r}. Set {self.flag(option)} to one of "
            f"{listed(options, 25)}."
        )

    def pick_files(self, names: list[str]) -> list[str]:
        """The files of the chosen split, or all files if their paths name no split."""
        splits = [split_in(name) for name in names]
        if not any(splits):
            return names
        chosen = self.pick("split", (split or "other" for split in splits))
        return [n for n, split in zip(names, splits, strict=True) if (split or "other") in chosen]

    def pick_label_column(self, columns: list[str], likely: list[str]) -> str | None:
        """The column asked for, else `label`, else the one of `likely`, else none."""
        flag, rule, wanted = self.flag("label_column"), self.column_rule, self.label_column
        usual = [c for name in USUAL_COLUMNS for c in columns if c.casefold() == name]
        if wanted is not None:
            matches = [c for c in columns if c == wanted] or [
                c for c in columns if column_key(c) == column_key(wanted)
            ]
            if matches:
                self.found_column = True
                return matches[0]
            if rule is ColumnRule.REQUIRED or (rule is ColumnRule.SHARED and (usual or likely)):
                raise FerrymanError(
                    f"{self.source} has no column {wanted!r}. Set {flag} to one of "
                    f"{listed(columns, 25)}."
                )
        if usual:
            return usual[0]
        if len(likely) > 1 and rule is not ColumnRule.UNREAD:
            raise WhichColumnError(
                f"{self.source} has the label columns {listed(likely)}. Choose one with {flag}."
            )
        return likely[0] if likely else None

    def check_all_used(self) -> None:
        """Refuse a --split or --domain that the source had no use for."""
        for option in ("split", "domain"):
            if getattr(self, option) not in (None, ALL) and option not in self._used:
                raise FerrymanError(
                    f"{self.source} has no {option}s to choose from. Leave out {self.flag(option)}."
                )
