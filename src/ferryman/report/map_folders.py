"""The folder of `predict --maps`, in which each map has its image's name."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from ferryman.core.errors import FerrymanError
from ferryman.core.outputs import Kind, claim_folder

PAGE_FILE = "index.html"


def claim_maps(
    folder: Path, files: Mapping[str, Kind], overwrite: bool, inputs: Iterable[object]
) -> None:
    for given in (inputs := [*inputs]):
        if isinstance(given, str | Path) and folder.resolve().is_relative_to(Path(given).resolve()):
            raise FerrymanError(
                f"--maps {folder} lies in the input {given}, where the maps would be taken for "
                "images. Choose another folder."
            )
    claim_folder(folder, files, overwrite, inputs, "--maps")


def file_stems(ids: list[str], *suffixes: str) -> list[str]:
    """If two images would share a stem, even with one of the `suffixes`, their folders are kept."""
    # An id from a table may be any text, and must not lead out of the folder.
    safe = (re.sub(r'(?<![^/])\.+(?![^/])|[\x00-\x1f\\:*?"<>|]', "_", each) for each in ids)
    paths = [PurePosixPath(each.strip("/") or "_") for each in safe]
    for names in (
        [path.stem for path in paths],
        [str(path.with_name(path.stem)) for path in paths],
        [*map(str, paths)],
    ):
        taken = [(name + suffix).casefold() for name in names for suffix in ("", *suffixes)]
        if len({*taken}) == len(taken):
            return names
    return [f"{path}-{row}" for row, path in enumerate(paths)]
