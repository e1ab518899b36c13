"""Whether a path that is longer than an image's id leads to that image, or to its namesake."""

import filecmp
import re
from collections.abc import Iterable
from pathlib import Path

from ferryman.data.choice import split_called
from ferryman.data.folder_names import is_wrapper


class IdFolders:
    """`root` is where the ids start, and `table` the file that names them.

    A folder may have been moved or renamed since the table was written, so another name is taken
    for the same folder unless something speaks against that.
    """

    def __init__(self, root: Path, table: Path) -> None:
        self._root, self._table = root.absolute(), table.absolute()
        named = self._root if self._root.is_dir() else self._root.with_suffix("")
        self._parts = [part.casefold() for part in named.resolve().parts]
        self._own_is_named = False
        self._known: dict[str, bool] = {}

    def notice(self, prefixes: Iterable[str]) -> None:
        """In a table that names this very folder, any other is another."""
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
        """The innermost folders that differ. Of another machine's path only the end matters."""
        absolute = bool(re.match(r"/|\w+:", prefix))
        theirs = [part.casefold() for part in prefix.split("/") if part not in ("", ".", "..")]
        for named, own in zip(theirs[::-1], self._parts[::-1], strict=False):
            if named != own:
                return named, own
            if absolute and not is_wrapper(own):
                break
        return None


def _are_siblings(first: str, second: str) -> bool:
    """As day1 and day2 are, or train and test."""
    splits = {split_called(first), split_called(second)}
    numbered = {re.sub(r"\d+", "0", name) for name in (first, second)}
    return len(numbered) == 1 or (len(splits) == 2 and None not in splits)
