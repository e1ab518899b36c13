"""Find images from the ways that people and labelling tools write their ids."""

import base64
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote, unquote

from ferryman.data.grids import FILE_ENDING
from ferryman.data.id_folders import IdFolders

_Spelling = Callable[[str], str]
_NUMBER = re.compile(r"(^|/)0*(\d+)([.,]0+)?$")
_ENDING = re.compile(r"\.\w{2,5}$")
_IMAGE_ENDING = re.compile(rf"{FILE_ENDING}$")
_UPLOAD = re.compile(r"([0-9a-f]{8})(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?-(.+)")
_ROBOFLOW = re.compile(r"(.+)\.rf\.\w{16,}(?:\.\w+)?")


class IdIndex:
    """The stricter ways are tried first."""

    def __init__(self, ids: Sequence[str], folders: IdFolders | None = None) -> None:
        self.ids, self._folders = ids, folders
        self._tidy = [*map(_tidy_path, ids)]
        self._tables: dict[_Spelling, tuple[dict[str, int], dict[str, list[int]]]] = {}

    def find(self, key: str) -> list[int]:
        return self.as_written(key) or self._renamed(key)

    @classmethod
    def for_table(cls, ids: Sequence[str], root: Path | None, table: Path) -> "IdIndex":
        """`root` is where the ids start, if that is known."""
        return cls(ids, None if root is None else IdFolders(root, table))

    def notice(self, keys: Sequence[str]) -> None:
        """Learn from a sample of a column which folders it speaks of."""
        if self._folders:
            paths = (_tidy_path(key) for key in keys if "/" in key or "\\" in key)
            prefixes = (self._before(key, i) for key in paths for i in self._by_ending(key))
            self._folders.notice(filter(None, prefixes))

    def as_written(self, key: str) -> list[int]:
        """A path may be longer or shorter than the id, and lack its ending."""
        found = self._by_ending(key := _tidy_path(key))
        if not (self._folders and "/" in key):
            return found
        return [
            i
            for i in found
            if not (prefix := self._before(key, i)) or self._folders.leads_here(prefix, self.ids[i])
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
        """As a URL, as a picture from `select`, or as a tool calls either after an upload."""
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


def _in_url(url: str) -> str:
    """Label Studio puts a local file after `d=`, and one in the cloud after `fileuri=`."""
    path, _, query = url.partition("?")
    if inner := re.search(r"(?:^|&)(d|fileuri)=([^&]+)", query):
        path = inner[2]
        if inner[1] == "fileuri":
            with suppress(ValueError):
                return base64.urlsafe_b64decode(unquote(path)).decode()
    return unquote(path)


def _as_uploaded(name: str) -> str:
    """Label Studio drops from a name what a URL would have to escape."""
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
    """A spreadsheet turns the id 007 into 7 or 7.0."""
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
