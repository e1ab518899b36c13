"""A folder of parquet parts, which a long job fills one part at a time.

The manifest names every part before the first is written, so the folder is finished exactly when
all of them exist. A name holds a digest of the part's input, so one that exists can be kept.
"""

import json
import re
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ferryman.core.addresses import Address, Place, at_once
from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.formats import FORMAT, check_format, read_versioned_json

MANIFEST = "_ferryman.json"  # Other programs that read parquet pass over names that start so.
EMBEDDINGS, PREDICTIONS = "embeddings", "predictions"
EMPTY = "_"  # Before the name of a part that has no readable image.
_PART = re.compile(r"_?part-\d+-[0-9a-f]+\.parquet")


def part_name(number: int, digest: str) -> str:
    return f"part-{number:05}-{digest[:16]}.parquet"


def is_part_folder(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def finished_parts(folder: Path, kind: str) -> list[Path]:
    """The files that have rows, in order."""
    stated = read_versioned_json(folder / MANIFEST)
    if stated.get("holds") != kind:
        raise FerrymanError(f"{folder} holds {stated.get('holds')}, but {kind} are needed here.")
    names = [name for name in stated["parts"] if not (folder / (EMPTY + name)).exists()]
    if missing := sum(not (_PART.fullmatch(name) and (folder / name).exists()) for name in names):
        raise FerrymanError(
            f"{folder} is unfinished: it lacks {missing:,} of its {counted(len(names), 'part')}. "
            "Run the command that wrote it again, which continues where it stopped."
        )
    return [folder / name for name in names]


class PartFolder:
    """The folder that a job writes to. It refuses one whose content would be lost."""

    def __init__(self, place: Place, overwrite: bool) -> None:
        self.place, self._overwrite = place, overwrite
        names = {name for name in self._names() if not name.startswith(".")}
        self._present = {*filter(_PART.fullmatch, names)}
        others = sorted(names - self._present - {MANIFEST})
        if others:  # Whatever reads the folder as one table would take them in.
            raise FerrymanError(
                f"{place} holds other files than parts: {listed(others, 3)}. Change --out to a "
                "new folder."
            )
        self._earlier = self._manifest() if MANIFEST in names else {}

    def begin(self, kind: str, job: str, parts: Sequence[str]) -> set[str]:
        """Remove the parts that are out of date, and return those that are finished."""
        if self._present and self._earlier.get("job") != job and not self._overwrite:
            raise FerrymanError(
                f"{self.place} holds the results of another network or other options, which "
                "would be lost. Change --out, or pass --overwrite to replace them."
            )
        wanted = {*parts, *(EMPTY + name for name in parts)}
        at_once(lambda name: (self.place / name).unlink(), self._present - wanted)
        self._present &= wanted
        stated = {"format": FORMAT, "holds": kind, "job": job, "parts": [*parts]}
        kept = {name.removeprefix(EMPTY) for name in self._present}
        self.write(MANIFEST, json.dumps(stated, indent=2).encode())
        return kept

    def write(self, name: str, content: bytes) -> None:
        if isinstance(place := self.place / name, Address):
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, name)).write_bytes(content)
                place.upload(file)
        else:
            write_bytes(place, content)
        self._present.add(name)

    def place_of(self, part: str) -> Place:
        return self.place / (part if part in self._present else EMPTY + part)

    def _names(self) -> Iterable[str]:
        if isinstance(self.place, Address):
            return (each.name for each in self.place.files_below())
        return (each.name for each in self.place.iterdir()) if self.place.exists() else ()

    def _manifest(self) -> dict[str, Any]:
        try:
            stated = dict(json.loads((self.place / MANIFEST).read_bytes()))
        except (ValueError, TypeError):
            return {}
        check_format(stated.get("format"), self.place / MANIFEST)
        return stated
