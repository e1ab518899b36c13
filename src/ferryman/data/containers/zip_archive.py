"""A zip file, read in place."""

import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO

from ferryman.data.containers.base import Container, tidy_name
from ferryman.data.limits import check_expansion

_UTF8_FLAG = 0x800


class ZipArchive(Container):
    def __init__(self, path: Path) -> None:
        self.path = path
        self._archive = zipfile.ZipFile(path)
        self._process = os.getpid()
        members = [member for member in self._archive.infolist() if not member.is_dir()]
        check_expansion(path, sum(member.file_size for member in members), path.stat().st_size)
        self._members = {name: m for m in members if (name := tidy_name(_true_name(m)))}
        self.names = sorted(self._members)

    def open(self, name: str) -> IO[bytes]:
        if self._process != os.getpid():  # A forked worker must not share the file position.
            self._archive, self._process = zipfile.ZipFile(self.path), os.getpid()
        return self._archive.open(self._members[name])

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def has(self, name: str) -> bool:
        return name in self._members


def _true_name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without saying so."""
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode("utf-8")
    return member.filename
