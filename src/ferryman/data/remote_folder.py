"""A folder in object storage as a container. Its files are read only when they are needed."""

import bisect
import hashlib
import io
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from ferryman.core.addresses import Address, Listed, at_once
from ferryman.core.progress import announce
from ferryman.data.containers import Container, RangeFile, tidy_name
from ferryman.data.downloads import downloaded, sidecars_of

T = TypeVar("T")
_BUFFER, _LARGEST_IN_MEMORY = 2**20, 2**26
_ANNOUNCED_EVERY = 100_000


class RemoteFolder(Container):
    """Every file below `path`, or just those in `only`. Unlisted files can still be opened."""

    is_remote = True
    path: Address

    def __init__(self, path: Address, only: Iterable[Listed] | None = None) -> None:
        self.path, self._is_whole = path, only is None
        self._stored_as: dict[str, str] = {}
        names, facts = list[str](), array("Q")
        for stored, size, version in path.files_below() if only is None else only:
            if name := tidy_name(stored):
                names.append(name)
                facts.extend((size, version))
                if name != stored:
                    self._stored_as[name] = stored
                if len(names) % _ANNOUNCED_EVERY == 0:
                    announce(f"Listed {len(names):,} files in {path} so far.")
        order = np.argsort(np.array(names, object), kind="stable")
        self.names = [names[row] for row in order]
        self._facts = np.frombuffer(facts, np.uint64).reshape(-1, 2)[order]
        self.repeated = [a for a, b in zip(self.names, self.names[1:], strict=False) if a == b]

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteFolder, (self.path, ()), {"_stored_as": self._stored_as}

    def _address(self, name: str) -> Address:
        return self.path / self._stored_as.get(name, name)

    def _listed(self, name: str) -> Listed | None:
        row = bisect.bisect_left(self.names, name)
        if self.names[row : row + 1] == [name]:
            return Listed(name, *self._facts[row].tolist())
        return None if self._is_whole else self._address(name).file()

    def _required(self, name: str) -> Listed:
        if listed := self._listed(name):
            return listed
        raise FileNotFoundError(2, "it does not exist", self.describe(name))

    def open(self, name: str) -> IO[bytes]:
        return remote_file(self._address(name), self.size(name))

    def read(self, name: str) -> bytes:
        return self._address(name).read_bytes()

    def image(self, name: str) -> bytes | Path:
        """A scene is copied to disk, where parts of it and the files beside it can be read."""
        if self.names and (
            self.size(name) > _LARGEST_IN_MEMORY or any(map(self.has, sidecars_of(name)))
        ):
            folder = name[: name.rfind("/") + 1]
            return downloaded(
                self._address(name), self._required(name), lambda each: self._listed(folder + each)
            )
        return self.read(name)

    def size(self, name: str) -> int:
        return self._required(name).size

    def has(self, name: str) -> bool:
        return self._listed(name) is not None

    def version(self, name: str) -> str:
        return str(listed.version) if (listed := self._listed(name)) else ""

    def stamp(self) -> str:
        digest = hashlib.sha256(self._facts.tobytes())
        for name in self.names:
            digest.update(ascii(name).encode())
        return f"{self.path} {digest.hexdigest()}"

    def describe(self, name: str) -> str:
        return str(self._address(name))

    def each(self, look: Callable[[str], T], names: Iterable[str]) -> list[T]:
        return at_once(look, names)


def remote_file(address: Address, size: int) -> IO[bytes]:
    return io.BufferedReader(RangeFile(address.read_bytes, size), _BUFFER)
