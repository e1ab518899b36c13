"""One DATA argument with its selection, and what a verb wants of it."""

import os
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.results import Result
from ferryman.data.images import ImageSet

_NAMELESS = "data"


class LabelUse(Enum):
    AS_FOUND = auto()
    REQUIRED = auto()  # Images without a label are left out.
    ALL_OR_NONE = auto()  # As REQUIRED, unless no image has one.
    SCARCE = auto()  # --limit spares the labelled images of a partly labelled set.
    ASIDE = auto()  # They only feed a log, so the usual column may stand in for --label-column.
    UNREAD = auto()


@dataclass(frozen=True)
class Source:
    """`role` prefixes the flags of its selection, as in --source-split."""

    data: Any
    labels: Any = None
    split: str | None = None
    domain: str | None = None
    role: str = ""
    label_use: LabelUse = LabelUse.AS_FOUND
    needs_images: bool = False
    merge_domains: bool = False
    every_file: bool = False  # As in `Choice`.

    @property
    def path(self) -> Path | None:
        return Path(self.data) if isinstance(self.data, str | os.PathLike) else None

    @property
    def prefix(self) -> str:
        return f"{self.role}-" if self.role else ""

    @property
    def name(self) -> str:
        if self.path:
            parts = [part for part in (self.domain, self.split) if part]
            return os.fspath(self.data) + (f" ({', '.join(parts)})" if parts else "")
        opened = getattr(self.data, "data", None) if isinstance(self.data, Result) else self.data
        own = opened.name if isinstance(opened, ImageSet | Embeddings) else _NAMELESS
        return self.role or own if own == _NAMELESS else own


def each_of(*given: Any) -> list[Any]:
    """A list of paths or opened sets stands for several inputs. Any other list holds images."""
    kinds = str | os.PathLike | ImageSet | Embeddings | Result

    def is_several(data: Any) -> bool:
        return isinstance(data, list | tuple) and all(isinstance(item, kinds) for item in data)

    return [each for data in given for each in (data if is_several(data) else [data])]


def target_sources(given: list[Any], labels: Any, splits: Any, domains: Any) -> list[Source]:
    """One source a target. An option is given once for all of them, or once for each."""
    columns = {
        "TARGET": each_of(*given),
        "--target-labels": list(labels) if _lists_files(labels) else [labels],
        "--target-split": list(splits) if isinstance(splits, list | tuple) else [splits],
        "--target-domain": list(domains) if isinstance(domains, list | tuple) else [domains],
    }
    if not columns["TARGET"]:
        raise FerrymanError("The audit has no target. Pass at least one after the source.")
    count = max(map(len, columns.values()))
    for option, values in columns.items():
        if len(values) not in (0, 1, count):
            raise FerrymanError(
                f"{option} is given {len(values)} times, for {count} targets. "
                "Give it once, or once for each."
            )
    rows = zip(
        *((values or [None]) * (count // max(1, len(values))) for values in columns.values()),
        strict=True,
    )
    return [
        Source(data, own, split, domain, "target", LabelUse.SCARCE)
        for data, own, split, domain in rows
    ]


def _lists_files(labels: Any) -> bool:
    return isinstance(labels, list | tuple) and all(
        isinstance(item, os.PathLike) or (isinstance(item, str) and Path(item).is_file())
        for item in labels
    )
