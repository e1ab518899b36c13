"""Find images from the ways that people and labelling tools write their ids."""

import base64
import filecmp
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from ferryman.data.folder_names import is_wrapper
from ferryman.data.selection import split_called
from ferryman.data.tables.table import FILE_ENDING

_Spelling = Callable[[str], str]
_NUMBER = re.compile(r"(^|/)0*(\d+)([.,]0+)?$")
_ENDING = re.compile(r"\.\w{2,5}$")
_IMAGE_ENDING = re.compile(rf"{FILE_ENDING}$")
_UPLOAD = re.compile(r"([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-(.+)")
_ROBOFLOW = re.compile(r"(.+)\.rf\.\w{16,}(?:\.\w+)?")


class _PathPrefixes:
    """Decides whether a path that is longer than an id leads to that image or to a namesake.

    `root` is what the ids are relative to, and `table` is the label file. A folder may have been
    moved or renamed since the file was written, so a different name counts as the same folder
    unless there is evidence against it.
    """

    def __init__(self, root: Path, table: Path) -> None:
        self._root, self._table = root.absolute(), table.absolute()
        named = self._root if self._root.is_dir() else self._root.with_suffix("")
        self._parts = [part.casefold() for part in named.resolve().parts]
        self._own_is_named = False
        self._known: dict[str, bool] = {}

    def learn_prefixes(self, prefixes: Iterable[str]) -> None:
        """Note whether the table names this very folder, since any other is then different."""
        if any(self._first_difference(prefix) is None for prefix in set(prefixes)):
            self._own_is_named, self._known = True, {}

    def leads_here(self, prefix: str, image_id: str) -> bool:
        if prefix not in self._known:
            self._known[prefix] = self._leads_here(prefix, image_id)
        return self._known[prefix]

    def _leads_here(self, prefix: str, image_id: str) -> bool:
        if (difference := self._first_difference(prefix)) is None:
            return True
        own = self._root / image_id
        for base in (self._table.parent, *self._root.parents) if own.is_file() else ():
            if (named := base / prefix / image_id).is_file():
                return filecmp.cmp(named, own, shallow=False)
        return not (self._own_is_named or _are_siblings(*difference))

    def _first_difference(self, prefix: str) -> tuple[str, str] | None:
        """The innermost folders that differ. Only the end of an absolute path is compared."""
        absolute = bool(re.match(r"/|\w+:", prefix))
        theirs = [part.casefold() for part in prefix.split("/") if part not in ("", ".", "..")]
        for named, own in zip(theirs[::-1], self._parts[::-1], strict=False):
            if named != own:
                return named, own
            if absolute and not is_wrapper(own):
                break
        return None


class IdIndex:
    """Finds the positions of the images that a text names, trying stricter matches first."""

    def __init__(self, ids: Sequence[str], prefixes: _PathPrefixes | None = None) -> None:
        self.ids, self._prefixes = ids, prefixes
        self._tidy = [*map(_tidy_path, ids)]
        self._tables: dict[_Spelling, tuple[dict[str, int], dict[str, list[int]]]] = {}

    def find(self, key: str) -> list[int]:
        return self.as_written(key) or self._renamed(key)

    @classmethod
    def for_table(cls, ids: Sequence[str], root: Path | None, table: Path) -> "IdIndex":
        """An index for a label file. `root` is what the ids are relative to, if known."""
        return cls(ids, None if root is None else _PathPrefixes(root, table))

    def learn_prefixes(self, keys: Sequence[str]) -> None:
        """Learn from a sample of a column which folders it refers to."""
        if self._prefixes:
            paths = (_tidy_path(key) for key in keys if "/" in key or "\\" in key)
            prefixes = (self._before(key, i) for key in paths for i in self._by_ending(key))
            self._prefixes.learn_prefixes(filter(None, prefixes))

    def as_written(self, key: str) -> list[int]:
        """Matches for a path, which may be longer or shorter than the id, or lack its ending."""
        found = self._by_ending(key := _tidy_path(key))
        if not (self._prefixes and "/" in key):
            return found
        return [
            i
            for i in found
            if not (prefix := self._before(key, i))
            or self._prefixes.leads_here(prefix, self.ids[i])
        ]

    def _before(self, key: str, image: int) -> str:
        """The folders that `key` has before the image's id."""
        return "/".join(key.split("/")[: -1 - self._tidy[image].count("/")])

    def _by_ending(self, key: str) -> list[int]:
        if found := self._look_up(str, key):
            return found
        if _loosely(key) not in self._loose_names:  # Most misses end here, at little cost.
            return []
        for spelling in (str, str.casefold, _number):
            wanted = "/" + spelling(key)
            for own in (spelling, _without_ending(spelling)):
                found = [
                    i
                    for i in self._look_up(_last_part(own), wanted.rpartition("/")[2])
                    if wanted.endswith(stored := "/" + own(self._tidy[i]))
                    or stored.endswith(wanted)
                ]
                if found:
                    return found
        return []

    def _renamed(self, key: str) -> list[int]:
        """Matches for a URL, a picture from `select`, or a file that a tool has renamed."""
        if "%" in key or "?" in key:
            picture, key = self._picture(key), _in_url(key)
            if found := picture or self.as_written(key):
                return found
        name = key[max(key.rfind("/"), key.rfind("\\")) + 1 :]
        if found := self._picture(name):
            return found
        if ".rf." in name and (parts := _ROBOFLOW.fullmatch(name)):
            return self._changed_by(_as_roboflow, parts[1])
        if "upload/" in key or name == key:
            parts = _UPLOAD.fullmatch(name)
            if "upload/" in key or (parts and not parts[1].isdecimal()):  # Digits may be a date.
                return self._changed_by(_as_uploaded, parts[2] if parts else name)
        # WebDataset's keys have no endings. Row numbers are not the names of files, though.
        if self._lack_endings and (stem := _IMAGE_ENDING.sub("", key)) != key:
            return self.as_written(stem)
        return []

    def _picture(self, name: str) -> list[int]:
        if not name.endswith(".png"):
            return []
        return self._look_up(picture_name, name.replace("\\", "/").rpartition("/")[2])

    def _changed_by(self, tool: _Spelling, name: str) -> list[int]:
        name = unicodedata.normalize("NFC", name)
        return (
            self._look_up(_last_part(str), name)
            or self._look_up(_after(tool, _last_part(str)), tool(name))
            or self._look_up(_after(tool, picture_name), tool(name))
        )

    @cached_property
    def are_row_numbers(self) -> bool:
        return all(key.isdecimal() and (key == "0" or key[0] != "0") for key in self._tidy)

    @cached_property
    def _lack_endings(self) -> bool:
        return not self.are_row_numbers and not any(map(_IMAGE_ENDING.search, self._tidy))

    @cached_property
    def _loose_names(self) -> set[str]:
        return {_loosely(name) for key in self._tidy for name in (key, _ENDING.sub("", key))}

    def _look_up(self, spelling: _Spelling, key: str) -> list[int]:
        if spelling not in self._tables:
            # A list for each of a million ids would take most of the time and memory.
            firsts: dict[str, int] = {}
            others: dict[str, list[int]] = defaultdict(list)
            for i, name in enumerate(map(spelling, self._tidy)):
                if firsts.setdefault(name, i) != i:
                    others[name].append(i)
            self._tables[spelling] = firsts, others
        firsts, others = self._tables[spelling]
        return [firsts[key], *others.get(key, ())] if key in firsts else []


def picture_name(image_id: str) -> str:
    """What `select --pictures` calls its copy of an image."""
    return f"{quote(image_id, safe=' ', errors='surrogateescape')[-180:]}.png"


def _are_siblings(first: str, second: str) -> bool:
    """Whether two folders are different members of a series: day1 and day2, train and test."""
    splits = {split_called(first), split_called(second)}
    numbered = {re.sub(r"\d+", "0", name) for name in (first, second)}
    return len(numbered) == 1 or (len(splits) == 2 and None not in splits)


def _in_url(url: str) -> str:
    """The file in a URL. Label Studio puts it after `d=`, or after `fileuri=` for the cloud."""
    path, _, query = url.partition("?")
    if inner := re.search(r"(?:^|&)(d|fileuri)=([^&]+)", query):
        path = inner[2]
        if inner[1] == "fileuri":
            with suppress(ValueError):
                return base64.urlsafe_b64decode(unquote(path)).decode()
    return unquote(path)


def _as_uploaded(name: str) -> str:
    """A name as Label Studio stores it, without characters that a URL would have to escape."""
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _as_roboflow(name: str) -> str:
    """`pear (1).jpg` becomes `pear-1-_jpg.rf.HASH.jpg`."""
    return re.sub(r"[\W_]+", "-", name).strip("-").casefold()


def _tidy_path(path: str) -> str:
    if not path.isascii():  # Our own files spell names that are not Unicode with escapes.
        path = unicodedata.normalize("NFC", path.encode("utf-8", "backslashreplace").decode())
    if "\\" in path or "//" in path:
        path = re.sub(r"[\\/]+", "/", path)
    return path.strip().removeprefix("./")


def _number(key: str) -> str:
    """An id without leading zeros or a final .0, since a spreadsheet turns 007 into 7 or 7.0."""
    return _NUMBER.sub(r"\1\2", key) if key[-1:].isdecimal() else key


def _loosely(path: str) -> str:
    name = path.rpartition("/")[2].casefold()
    return found[2] if (found := _NUMBER.match(name)) else name


@cache
def _without_ending(spelling: _Spelling) -> _Spelling:
    return lambda path: spelling(_ENDING.sub("", path))


@cache
def _last_part(spelling: _Spelling) -> _Spelling:
    return lambda path: spelling(path).rpartition("/")[2]


@cache
def _after(second: _Spelling, first: _Spelling) -> _Spelling:
    return lambda path: second(first(path))
