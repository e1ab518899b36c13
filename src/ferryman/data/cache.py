"""Decoded pixels on disk, for sets that are larger than memory or shared between processes."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferryman.core.atomic import write_json
from ferryman.core.errors import FerrymanError, RunFailedError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.locks import held
from ferryman.core.scratch import cache_folder


@dataclass(frozen=True)
class Entry:
    """The pixels of one set at one size. It is complete once its index, written last, exists."""

    folder: Path

    @classmethod
    def called(cls, key: str) -> "Entry":
        return cls(cache_folder() / f"pixels-{key}")

    @property
    def pixels(self) -> Path:
        return self.folder / "pixels.uint8"

    @property
    def shapes(self) -> Path:
        return self.folder / "shapes.npy"

    @property
    def bytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.iterdir())

    def index(self) -> dict[str, Any] | None:
        """The entry's description, or None if it is incomplete."""
        try:
            index = read_versioned_json(self.folder / "index.json")
            values = index["n"] * index["size"] ** 2 * index.get("channels", 3)
            whole = self.pixels.stat().st_size == values
        except (FerrymanError, OSError, KeyError):
            return None
        return index if whole and self.shapes.exists() else None

    def begin(self, needed: int) -> None:
        """Start an empty entry, if the disk has room for `needed` bytes."""
        self.remove()
        self.folder.mkdir(parents=True)
        if (free := shutil.disk_usage(self.folder).free) < needed:
            raise RunFailedError(
                f"The cache in {self.folder.parent} needs {needed / 1e9:.1f} GB, but only "
                f"{free / 1e9:.1f} GB are free. Run `ferryman cache clear`, lower --image-size, "
                "or set FERRYMAN_CACHE to a folder on another disk."
            )

    def finish(self, index: dict[str, Any]) -> None:
        write_json(self.folder / "index.json", {"format": FORMAT, **index})

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @contextmanager
    def locked(self, wait: bool = True) -> Iterator[bool]:
        """Yield whether the entry may be changed, which is always so with `wait`."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with held(self.folder.with_name(f".{self.folder.name}.lock"), wait=wait) as acquired:
            yield acquired is not False

    def remove_unless_busy(self) -> bool:
        with self.locked(wait=False) as is_free:
            if is_free:
                self.remove()
        return is_free


def entries() -> list[Entry]:
    found = cache_folder().glob("pixels-" + "[0-9a-f]" * 16)
    return [Entry(folder) for folder in sorted(found) if folder.is_dir()]
