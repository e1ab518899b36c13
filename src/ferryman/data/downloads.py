"""Copies of remote files in the cache, for what must be on disk. They follow any change."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ferryman.core.addresses import Address, Listed, at_once
from ferryman.core.atomic import atomic_path, write_text
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import announce
from ferryman.core.scratch import cache_folder

_ANNOUNCED_BYTES = 2**26
# The endings that replace a file's own, in the files that libraries look for beside it.
_SIDECARS = {
    "shp": ("dbf", "shx", "prj", "cpg"),
    "onnx": ("onnx.data",),
    **{
        own: (f"{own}.aux.xml", f"{own}.ovr", f"{own}.msk", f"{own[0]}{own[-1]}w", "wld", "prj")
        for own in ("tif", "tiff", "jpg", "jpeg", "png", "jp2")
    },
}


def downloads_folder() -> Path:
    return cache_folder() / "downloads"


def sidecars_of(name: str) -> Iterator[str]:
    stem, _, own = name.rpartition(".")
    return (f"{stem}.{each}" for each in _SIDECARS.get(own.lower(), ()))


def local_copy(address: Address) -> Path:
    """A copy of the file or the whole folder."""
    if listed := address.file():
        return downloaded(address, listed, lambda name: (address.parent / name).file())
    if not (files := [*address.files_below()]):
        raise FerrymanError(f"{address} does not exist. Check the address.")
    _announce(address, sum(each.size for each in files))
    wanted = {*at_once(lambda each: _up_to_date(address / each.name, each), files)}
    for file in (folder := _copy_of(address)).rglob("[!.]*"):
        if file.is_file() and file not in wanted:
            file.unlink(missing_ok=True)
    return folder


def downloaded(address: Address, listed: Listed, beside: Callable[[str], Listed | None]) -> Path:
    """A copy of one file and its sidecars. `beside` looks up a name in the file's folder."""
    for name in sidecars_of(address.name):
        if sidecar := beside(name):
            _up_to_date(address.parent / name, sidecar)
        else:
            _copy_of(address.parent / name).unlink(missing_ok=True)
    return _up_to_date(address, listed, announced=True)


def _copy_of(address: Address) -> Path:
    """Named like the address, since messages show it. No name leads out of the folder."""
    parts = filter(None, re.split(r"[/\\]", address.text.replace("://", "/")))
    return downloads_folder().joinpath(*(re.sub(r"^\.+$|:", "_", part) for part in parts))


def _up_to_date(address: Address, listed: Listed, announced: bool = False) -> Path:
    copy = _copy_of(address)
    note = downloads_folder() / ".versions" / hashlib.sha256(bytes(copy)).hexdigest()[:32]

    def state() -> str:
        return f"{listed.version} {copy.stat().st_size} {copy.stat().st_mtime_ns}"

    with suppress(OSError):
        if note.read_text() == state():
            return copy
    if announced:
        _announce(address, listed.size)
    shutil.rmtree(copy, ignore_errors=True)  # The address may have been a folder.
    with atomic_path(copy) as partial:
        address.download(partial)
    write_text(note, state())
    return copy


def _announce(address: Address, size: int) -> None:
    if size > _ANNOUNCED_BYTES:
        announce(f"Copying {address} ({size / 1e6:,.0f} MB) to the cache.")
