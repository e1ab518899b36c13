"""What the --out of a long job names: a file or a folder of parts, here or at an address."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ferryman.core.addresses import Address, place_of
from ferryman.core.atomic import is_stream
from ferryman.core.errors import FerrymanError
from ferryman.core.options import PathLike
from ferryman.core.outputs import check_writable
from ferryman.core.parts import PartFolder, is_part_folder
from ferryman.core.scratch import cache_folder
from ferryman.data import parts

_MOST_PARTS_AT_ONCE = 10


class Output:
    """Either `folder` or `file` is set. A file for an address is first written to the cache.

    `claim` checks a file on this machine. With `bare_is_folder`, a name without an ending is one.
    """

    def __init__(
        self,
        out: PathLike,
        overwrite: bool,
        inputs: list[object],
        claim: Callable[[Path, bool, list[object]], None],
        bare_is_folder: bool,
    ) -> None:
        self.place = place = place_of(out)
        self.file: Path | None = None
        self.folder: PartFolder | None = None
        is_remote, bare = isinstance(place, Address), not place.suffix
        is_folder = os.fspath(out).endswith(("/", os.sep)) or (bare and is_remote)
        if isinstance(place, Path) and not is_stream(place):
            is_folder |= is_part_folder(place) or (bare and bare_is_folder)
        if is_folder:
            if isinstance(place, Path):
                check_writable(place, folder=True)
            _refuse_input(place, inputs)
            self.folder = PartFolder(place, overwrite)
        elif isinstance(place, Address):
            _refuse_input(place, inputs)
            if place.is_file() and not overwrite:
                raise FerrymanError(
                    f"{place} exists, and would be lost. Change --out, or pass --overwrite."
                )
            self.file = self._scratch() / place.name
            claim(self.file, True, [])
        else:
            claim(place, overwrite, inputs)
            self.file = place

    @property
    def shown(self) -> Path | str:
        return self.place if isinstance(self.place, Path) else str(self.place)

    @property
    def local(self) -> Path | None:
        return self.place if isinstance(self.place, Path) else None

    def needs_parts(self, n_images: int) -> bool:
        return self.folder is not None or n_images > _MOST_PARTS_AT_ONCE * parts.PART_SIZE

    @contextmanager
    def parts(self) -> Iterator[PartFolder]:
        """The folder, or for a file a hidden one, which is removed once the block has succeeded."""
        if self.folder:
            yield self.folder
            return
        file = Path(self.file or "")
        near = self._scratch() if is_stream(file) else file.resolve().parent
        yield PartFolder(hidden := near / f".{file.name}.ferryman-parts", True)
        shutil.rmtree(hidden, ignore_errors=True)

    def finish(self) -> None:
        if self.file and isinstance(self.place, Address):
            self.place.upload(self.file)
            self.file.unlink()

    def _scratch(self) -> Path:
        """The same for every attempt, so that a later one finds what an earlier one finished."""
        digest = hashlib.sha256(os.fsencode(str(self.place))).hexdigest()[:16]
        return cache_folder() / "uploads" / digest


def _refuse_input(place: Path | Address, inputs: list[object]) -> None:
    for given in inputs:
        if isinstance(given, str | os.PathLike) and place_of(given).resolve() == place.resolve():
            raise FerrymanError(f"{place} is also an input, which would be lost. Change --out.")
