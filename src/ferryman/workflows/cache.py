"""`cache`: list or clear the pixels and embeddings kept on disk."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from ferryman.core.errors import counted, require_choice
from ferryman.core.options import Option
from ferryman.core.results import Result, Table
from ferryman.core.settings import Quiet
from ferryman.core.warnings import warn
from ferryman.workflows.verb import verb


@dataclass(frozen=True)
class CachedSet:
    """One entry in the cache. An unfinished entry has only its `bytes`."""

    source: str | None
    n: int | None
    image_size: int | None
    bytes: int
    kind: str = "pixels"


@dataclass
class CacheResult(Result):
    """The entries that `cache` found or removed.

    Attributes
    ----------
    action : str
        Either 'list' or 'clear'.
    folder : Path
        The folder that holds the cache.
    entries : list of CachedSet
        Each has a `kind`, a number of images `n`, an `image_size`, its `bytes` and a `source`. The
        source is the data set for decoded images, and the network for embeddings.
    """

    action: str
    folder: Path
    entries: list[CachedSet]

    def summary(self) -> list[str | Table]:
        total = sum(entry.bytes for entry in self.entries) / 1e6
        amount = f"{counted(len(self.entries), 'entry', 'entries')} ({total:,.0f} MB)"
        rows = [
            [
                e.kind,
                e.source or "(unfinished)",
                f"{e.n:,}" if e.n else "",
                str(e.image_size or ""),
                f"{e.bytes / 1e6:,.0f}",
            ]
            for e in self.entries
        ]
        table = [Table(["kind", "source", "images", "px", "MB"], rows)] if rows else []
        if self.action == "clear":
            return [f"Removed {amount} from {self.folder}.", *table]
        return [f"The cache in {self.folder} holds {amount}.", *table]


@verb("list")
def cache(
    action: Annotated[
        str, Option("Whether to list or to clear it.", "list|clear", required=True)
    ] = "list",
    *,
    quiet: Quiet = False,
) -> CacheResult:
    """List or clear the embeddings, decoded images and downloads kept on disk.

    The environment variable FERRYMAN_CACHE chooses the folder. FERRYMAN_CACHE_MB limits the
    size of the cached embeddings. The default is 2,048 MB, and 0 turns their caching off.

    Returns
    -------
    CacheResult
        The entries that are in the cache, or that were removed.

    Examples
    --------
    >>> ferryman.cache("list").action
    'list'
    """
    from ferryman.core.scratch import cache_folder
    from ferryman.data.cache import entries
    from ferryman.embedding.cache_file import NETWORK, WHITENING, CacheFile, cache_path

    require_choice("The action", action, ("list", "clear"))
    result = CacheResult(action, cache_folder(), [])
    for entry in entries():
        index = entry.index() or {}
        found = CachedSet(index.get("source"), index.get("n"), index.get("size"), entry.bytes)
        if action == "list" or entry.remove_unless_busy():
            result.entries.append(found)
        else:
            warn(f"{entry.folder} was not removed, because another command is writing it.")
    for kind in ("downloads", "uploads"):
        files = [file for file in (result.folder / kind).rglob("*") if file.is_file()]
        if size := sum(file.stat().st_size for file in files):
            result.entries.append(CachedSet("remote files", None, None, size, kind))
        if action == "clear":
            shutil.rmtree(result.folder / kind, ignore_errors=True)
    if cache_path().exists():
        held = (file := CacheFile()).contents()
        if action == "list" or file.clear():
            result.entries += [
                CachedSet(network, None if kind in (NETWORK, WHITENING) else n, side, size, kind)
                for kind, network, side, n, size in held
            ]
    return result
