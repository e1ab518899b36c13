"""Open whatever a user passed as DATA."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ferryman.core.embedding_files import holds_embeddings, load_embeddings
from ferryman.core.embeddings import Embeddings, from_arrays, named_labels
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED
from ferryman.core.results import Result
from ferryman.core.sampling import sample_rows
from ferryman.data.choice import Choice, SharedColumn
from ferryman.data.images import ImageSet
from ferryman.data.label_files import read_labels
from ferryman.data.loading import read_images
from ferryman.data.memory import as_array, from_memory

PathLike: TypeAlias = str | os.PathLike[str]
# A path; images or embeddings as an array or tensor; an (array, labels) pair; a torch data set;
# a mapping with the keys of an embeddings file; or what `load_images` or `embed` returned.
Data: TypeAlias = Any
# A label file, or one label an image.
Labels: TypeAlias = Any
_NAMELESS = "data"


@dataclass(frozen=True)
class Input:
    """One DATA argument with its options. `role` prefixes their flags, as in --source-split."""

    data: Data
    role: str = ""
    labels: Labels = None
    split: str | None = None
    domain: str | None = None
    label_column: str | SharedColumn | None = None
    merge_domains: bool = False

    @property
    def name(self) -> str:
        if isinstance(self.data, str | os.PathLike):
            parts = [part for part in (self.domain, self.split) if part]
            return os.fspath(self.data) + (f" ({', '.join(parts)})" if parts else "")
        opened = getattr(self.data, "data", None) if isinstance(self.data, Result) else self.data
        own = opened.name if isinstance(opened, ImageSet | Embeddings) else _NAMELESS
        return self.role or own if own == _NAMELESS else own

    def open(
        self,
        warnings: list[str],
        limit: int | None = None,
        seed: int = 0,
        keep_labelled: bool = False,
    ) -> ImageSet | Embeddings:
        """With `keep_labelled`, `limit` spares the labelled images of a partly labelled set."""
        choice = self._choice(self.split, self.domain, self.labels is None)
        opened = self._read(self.data, choice)
        choice.check_all_used()
        if isinstance(opened, ImageSet):
            warnings += opened.warnings
            opened = replace(opened, warnings=[])
        if self.labels is not None:
            opened = self._labelled(opened, self.labels, warnings)
        if limit is not None and limit < len(opened):
            rows = sample_rows(len(opened), limit, seed)
            if keep_labelled and (opened.labels == UNLABELLED).any():
                rows = np.union1d(rows, np.flatnonzero(opened.labels != UNLABELLED))
            opened = opened.take(rows)
        return opened

    def open_images(self, warnings: list[str], limit: int | None = None, seed: int = 0) -> ImageSet:
        opened = self.open(warnings, limit, seed)
        if not isinstance(opened, ImageSet):
            raise FerrymanError(f"{self.name} holds embeddings, but images are needed. Pass those.")
        return opened

    def _choice(self, split: str | None, domain: str | None, with_column: bool) -> Choice:
        source = os.fspath(self.data) if isinstance(self.data, str | os.PathLike) else self.name
        column = self.label_column if with_column else None
        prefix = f"{self.role}-" if self.role else ""
        return Choice(source, split, domain, column, prefix, self.merge_domains)

    def _read(self, data: Data, choice: Choice) -> ImageSet | Embeddings:
        if isinstance(data, str | os.PathLike):
            path = Path(data)
            if holds_embeddings(path):
                return load_embeddings(path)
            return replace(read_images(path, choice), name=self.name)
        if isinstance(data, ImageSet | Embeddings):
            return data
        if isinstance(getattr(data, "data", None), Embeddings):
            return data.data
        if isinstance(data, Mapping):
            arrays = {k: as_array(v) if hasattr(v, "detach") else v for k, v in data.items()}
            return from_arrays(arrays, self.name)
        if isinstance(data, tuple) and len(data) == 2:
            return self._labelled(self._read(data[0], choice), data[1], [])
        if getattr(data, "ndim", None) == 2:
            return from_arrays({"embeddings": as_array(data)}, self.name)
        return from_memory(data, self.name)

    def _labelled(
        self, opened: ImageSet | Embeddings, labels: Labels, warnings: list[str]
    ) -> ImageSet | Embeddings:
        if isinstance(labels, str | os.PathLike):
            choice = replace(self._choice(None, None, True), source=os.fspath(labels))
            values, names, noticed = read_labels(Path(labels), opened.ids, choice)
            warnings += noticed
            return opened.with_labels(values, names)
        values, names = named_labels(as_array(labels), None, self.name)
        if len(values) != len(opened):
            raise FerrymanError(
                f"{self.name} has {len(opened):,} rows but {len(values):,} labels. "
                "Give one label a row, with -1 or None for no label."
            )
        return opened.with_labels(values, names)


def refuse_to_replace_input(out: Path, *inputs: Data) -> None:
    for given in inputs:
        if isinstance(given, str | os.PathLike) and out.resolve() == Path(given).resolve():
            raise FerrymanError(f"--out {out} is also an input, which would be lost. Change --out.")


def each_of(given: Data) -> list[Data]:
    """A list of paths or opened sets stands for several inputs. Any other list holds images."""
    several = isinstance(given, list | tuple) and all(
        isinstance(item, str | os.PathLike | ImageSet | Embeddings | Result) for item in given
    )
    return list(given) if several else [given]


def target_inputs(
    given: list[Data], labels: Labels, splits: Any, domains: Any, label_column: SharedColumn
) -> list[Input]:
    """One input a target. An option is given once for all of them, or once for each."""
    columns = {
        "TARGET": [each for data in given for each in each_of(data)],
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
        Input(data, "target", own, split, domain, label_column) for data, own, split, domain in rows
    ]


def _lists_files(labels: Labels) -> bool:
    return isinstance(labels, list | tuple) and all(
        isinstance(item, os.PathLike) or (isinstance(item, str) and Path(item).is_file())
        for item in labels
    )


def names_in(option: str | Sequence[object] | None) -> list[str]:
    """An option's items, from a sequence or from text with commas."""
    items = option.split(",") if isinstance(option, str) else option or ()
    return list(dict.fromkeys(str(item).strip() for item in items))
