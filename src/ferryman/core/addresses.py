"""Files in object storage, or at any other address that fsspec knows.

The library for each kind of storage finds the credentials, and retries a request that fails.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from ferryman.core.errors import FerrymanError, RunFailedError, cause_of, missing_extra
from ferryman.core.threads import thread_pool

T = TypeVar("T")
REQUESTS_AT_ONCE = 32
_ADDRESS = re.compile(r"(?:\w+::)*([a-z][a-z\d+]+)://")
_CREDENTIALS = re.compile(r"://[^/]*:[^/]*@|\?.*=")
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# What each library calls the property that changes with a file's content, from best to worst.
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "blob_id", "sha"),
    *("mtime", "last_modified", "LastModified", "Last-Modified", "modify", "created"),
)


class StorageError(RunFailedError):
    """A request failed. It says nothing about the file, which must not be skipped as unreadable."""


class Listed(NamedTuple):
    """A file, by its path below the listed address. `version` changes with its content."""

    name: str
    size: int
    version: int


def is_address(given: object) -> bool:
    return isinstance(given, str) and bool(_ADDRESS.match(given))


@dataclass(frozen=True)
class Address:
    """A file or a folder. The methods that it shares with `Path` mean the same."""

    text: str
    _files: Any = field(compare=False, repr=False)
    _path: str = field(compare=False, repr=False)

    @classmethod
    def of(cls, text: str) -> "Address":
        import fsspec

        protocol = _ADDRESS.findall(text)[0]
        if _CREDENTIALS.search(text):
            raise FerrymanError(
                f"The {protocol}:// address seems to hold a password or a signature, which would "
                "be shown and stored with the results. Leave that out, and give it in the "
                "environment or in fsspec's configuration."
            )
        options = {}
        if _EXTRAS.get(protocol) == "s3" and "::" not in text:
            # It would open only ten connections.
            own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            options["config_kwargs"] = {"max_pool_connections": 2 * REQUESTS_AT_ONCE} | own
        try:
            files, path = fsspec.url_to_fs(text, **options)
        except Exception as error:  # Some libraries connect at once.
            if isinstance(error, ImportError) and protocol in _EXTRAS:
                raise missing_extra(text, _EXTRAS[protocol]) from error
            raise FerrymanError(
                f"{text} cannot be opened ({cause_of(error)}). Check the address."
            ) from error
        return cls(text.rstrip("/"), files, path.rstrip("/"))

    def __str__(self) -> str:
        return self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return Address.of, (self.text,)  # Another machine has credentials of its own.

    def __truediv__(self, name: str) -> "Address":
        return Address(f"{self.text}/{name}", self._files, f"{self._path}/{name}")

    @property
    def name(self) -> str:
        return self.text.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def parent(self) -> "Address":
        return Address(self.text.rpartition("/")[0], self._files, self._path.rpartition("/")[0])

    def absolute(self) -> "Address":
        return self

    resolve = absolute

    def is_file(self) -> bool:
        return self.file() is not None

    def file(self) -> Listed | None:
        """The file at this address, or None if there is a folder or nothing."""
        try:
            with self._explained("read"):
                self._files.invalidate_cache()
                facts = self._files.info(self._path)
        except FileNotFoundError:
            return None
        return _listed(self.name, facts) if facts["type"] == "file" else None

    def files_below(self) -> Iterator[Listed]:
        try:
            with self._explained("listed"):
                for facts in self._everything_below():
                    name = facts["name"].removeprefix(self._path + "/")
                    if name != facts["name"] and name and not name.endswith("/"):
                        yield _listed(name, facts)
        except FileNotFoundError:
            return

    def _everything_below(self) -> Iterator[Mapping[str, Any]]:
        files = self._files
        if not hasattr(files, "call_s3"):
            files.invalidate_cache()
            yield from files.find(self._path, detail=True).values()
            return
        # One page at a time, since `find` would hold over a kilobyte for each file.
        bucket, _, prefix = f"{self._path}/".partition("/")
        onward: dict[str, str] | None = {}
        while onward is not None:
            page = files.call_s3(
                "list_objects_v2", Bucket=bucket, Prefix=prefix, **files.req_kw, **onward
            )
            for each in page.get("Contents", ()):
                yield each | {"name": f"{bucket}/{each['Key']}", "size": each["Size"]}
            token = page.get("NextContinuationToken")
            onward = {"ContinuationToken": token} if token else None

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        with self._explained("read"):
            return self._files.cat_file(self._path, start=start, end=end)

    def download(self, file: Path) -> None:
        with self._explained("read"):
            self._files.get_file(self._path, os.fspath(file))

    def upload(self, file: Path) -> None:
        """In object storage a file appears whole. Elsewhere it is renamed into place."""
        files = self._files
        with self._explained("written", missing_is_fault=True):
            if files.async_impl:
                files.put_file(os.fspath(file), self._path)
                return
            files.makedirs(self.parent._path, exist_ok=True)
            partial = (self.parent / f".{self.name}.{secrets.token_hex(4)}")._path
            files.put_file(os.fspath(file), partial)
            files.mv(partial, self._path)

    def unlink(self) -> None:
        with self._explained("removed"):
            self._files.rm_file(self._path)

    @contextmanager
    def _explained(self, done: str, missing_is_fault: bool = False) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each library has errors of its own.
            if isinstance(error, FileNotFoundError) and not missing_is_fault:
                raise
            raise StorageError(
                f"{self} could not be {done} ({cause_of(error)}). Check the address, your "
                "credentials and the network, and run the command again."
            ) from error


Place: TypeAlias = Path | Address


def place_of(given: "str | os.PathLike[str]") -> Place:
    return Address.of(str(given)) if is_address(given) else Path(given)


def at_once(request: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """The result of a request for each item, of which many are under way together."""
    with thread_pool(REQUESTS_AT_ONCE) as pool:
        return [*pool.map(request, items)]


def _listed(name: str, facts: Mapping[str, Any]) -> Listed:
    # Where nothing tells of a change, every look must count as one.
    stated = next((facts[key] for key in _VERSION_KEYS if facts.get(key)), None)
    version = f"{facts['size']} {stated or secrets.token_hex()}".encode()
    return Listed(name, facts["size"] or 0, int.from_bytes(hashlib.sha256(version).digest()[:8]))
