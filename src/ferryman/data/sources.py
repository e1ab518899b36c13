"""Open a verb's DATA arguments, whatever their type, as images or embeddings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any, cast

import numpy as np

from ferryman.core.addresses import Address, Place, place_of
from ferryman.core.embedding_files import holds_embeddings, is_embedding_file, load_embeddings
from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED, named_labels
from ferryman.core.parts import MANIFEST
from ferryman.core.results import Result
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.tags import Tags
from ferryman.core.warnings import warn
from ferryman.data.classes import with_classes_as_in
from ferryman.data.composites import EmbedAgain, Provenance, read_alike
from ferryman.data.downloads import local_copy
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.loading import read_images
from ferryman.data.memory import as_array, from_memory
from ferryman.data.origin import root_of, with_absolute_origin
from ferryman.data.remote_folder import remote_file
from ferryman.data.selection import ALL, ColumnRule, Selection, column_key
from ferryman.data.tables.label_files import read_labels
from ferryman.data.tables.tags import own_tags, read_tags, tags_in_python

_NAMELESS = "data"


class LabelUse(Enum):
    """What a verb does with the labels of an input."""

    AS_FOUND = auto()
    REQUIRED = auto()  # Images without a label are left out.
    ALL_OR_NONE = auto()  # As REQUIRED, unless no image has one.
    SCARCE = auto()  # --limit keeps the labelled images of a partly labelled set.
    ASIDE = auto()  # Labels only feed a log, so the usual column may replace --label-column.
    UNREAD = auto()  # Labels are not used, so faults in them are not reported.


@dataclass(frozen=True)
class Source:
    """One DATA argument with its options. `role` prefixes their flags, as in --source-split."""

    data: Any
    labels: Any = None
    split: str | None = None
    domain: str | None = None
    role: str = ""
    label_use: LabelUse = LabelUse.AS_FOUND
    needs_images: bool = False
    merge_domains: bool = False
    every_file: bool = False  # These two are as in `Selection`.
    for_defects: bool = False
    for_tags: bool = False

    @property
    def path(self) -> Place | None:
        return place_of(self.data) if isinstance(self.data, str | os.PathLike) else None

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


def open_sources(
    settings: Settings,
    *sources: Source,
    model: Provenance | None = None,
    encoder: Provenance | None = None,
    embed_again: EmbedAgain | None = None,
) -> list[ImagesOrEmbeddings]:
    """Open all of a verb's inputs, so that they agree on class names, bands and range.

    Images are read as those of `model` and `encoder` were. --label-column applies to every source
    that has columns, and at least one must have that column.
    """
    readers = [_Reader(source, settings.label_column, len(sources) > 1) for source in sources]
    opened = [reader.read() for reader in readers]
    if settings.label_column not in (None, ALL) and not any(r.found_column for r in readers):
        raise _no_such_column(settings.label_column, opened)
    lead = "source" if any(each.role == "source" for each in sources) else sources[0].role
    known: list[str] = []
    for place in sorted(range(len(sources)), key=lambda place: sources[place].role != lead):
        opened[place] = with_classes_as_in(known, opened[place])
        known += opened[place].class_names
    leading = [data for data, each in zip(opened, sources, strict=True) if each.role == lead]
    opened = read_alike(opened, leading, settings, model, encoder, embed_again)
    return [_wanted_part(*pair, settings) for pair in zip(opened, sources, strict=True)]


def open_images(
    settings: Settings,
    *sources: Source,
    model: Provenance | None = None,
    encoder: Provenance | None = None,
) -> list[ImageSet]:
    """As `open_sources`, but embeddings are refused."""
    needy = (replace(source, needs_images=True) for source in sources)
    return cast(list[ImageSet], open_sources(settings, *needy, model=model, encoder=encoder))


def embeddings_at(place: Place) -> Embeddings | None:
    """The embeddings in a file or a folder of parts, or None if it holds something else."""
    if isinstance(place, Address):
        if not _holds_remote_embeddings(place):
            return None
        place = local_copy(place)
    if holds_embeddings(place):
        return with_absolute_origin(place, load_embeddings(place))
    return None


def _holds_remote_embeddings(address: Address) -> bool:
    if not (listed := address.file()):
        return (address / MANIFEST).is_file()
    with remote_file(address, listed.size) as file:
        return is_embedding_file(file)


class _Reader:
    """Opens one source, and notes whether it had the column that --label-column names."""

    def __init__(self, source: Source, column: str | None, among_others: bool) -> None:
        self.source, self._column = source, column
        self._rule = ColumnRule.SHARED if among_others else ColumnRule.REQUIRED
        self.found_column = False

    def read(self) -> ImagesOrEmbeddings:
        source = self.source
        selection = self._own_selection()
        opened = replace(self._read(source.data, selection), name=source.name)
        selection.check_all_used()
        self.found_column = selection.found_column
        if isinstance(opened, ImageSet):
            warn(*opened.warnings)
            opened = replace(opened, warnings=[])
        elif source.needs_images:
            raise FerrymanError(
                f"{source.name} holds embeddings, but images are needed. Pass the images instead."
            )
        if source.for_tags:
            return self._tagged(opened, source.labels)
        return opened if source.labels is None else self._labelled(opened, source.labels)

    def _own_selection(self) -> Selection:
        source = self.source
        rules = {LabelUse.UNREAD: ColumnRule.UNREAD, LabelUse.ASIDE: ColumnRule.PREFERRED}
        overridden = source.labels is not None or source.for_tags
        return Selection(
            os.fspath(source.data) if source.path else source.name,
            source.split,
            source.domain,
            None if overridden else self._column,
            source.prefix,
            source.merge_domains,
            ColumnRule.UNREAD if overridden else rules.get(source.label_use, self._rule),
            source.every_file,
            source.for_defects,
            self._column if source.for_tags else None,
        )

    def _read(self, data: Any, selection: Selection) -> ImagesOrEmbeddings:
        name = self.source.name
        if isinstance(data, str | os.PathLike):
            return embeddings_at(place := place_of(data)) or read_images(place, selection)
        if isinstance(data, ImageSet | Embeddings):
            return data
        if isinstance(getattr(data, "data", None), Embeddings):
            return data.data
        if isinstance(data, Mapping):
            arrays = {k: as_array(v) if hasattr(v, "detach") else v for k, v in data.items()}
            return from_arrays(arrays, name)
        if isinstance(data, tuple) and len(data) == 2:
            attach = self._tagged if self.source.for_tags else self._labelled
            return attach(self._read(data[0], selection), data[1])
        if getattr(data, "ndim", None) == 2:
            return from_arrays({"embeddings": as_array(data)}, name)
        return from_memory(data, name)

    def _labelled(self, opened: ImagesOrEmbeddings, labels: Any) -> ImagesOrEmbeddings:
        if isinstance(labels, str | os.PathLike):
            selection = Selection(
                os.fspath(labels), label_column=self._column, column_rule=self._rule
            )
            samples, warnings = read_labels(Path(labels), opened.ids, selection, root_of(opened))
            self.found_column |= selection.found_column
            warn(*warnings)
            labelled = opened.with_labels(samples.targets.labels, samples.targets.class_names)
            return labelled.with_columns(samples.columns)
        name = self.source.name
        values, names = named_labels(as_array(labels), None, name)
        if len(values) != len(opened):
            raise FerrymanError(
                f"{name} has {counted(len(opened), 'row')} but {counted(len(values), 'label')}. "
                "Give one label per row, with -1 or None for no label."
            )
        return opened.with_labels(values, names)

    def _tagged(self, opened: Any, labels: Any) -> ImagesOrEmbeddings:
        """Its classes are dropped, apart from the names that go with its logits."""
        samples, name, wanted = opened.samples, self.source.name, self._column
        if isinstance(labels, str | os.PathLike):
            tags, columns = read_tags(Path(labels), opened.ids, wanted, root_of(opened))
            samples, self.found_column = samples.with_columns(columns), True
        elif labels is not None:
            tags = tags_in_python(labels, len(opened), name)
        else:
            tags = samples.tags or own_tags(samples, wanted, name) or Tags.unchecked(len(opened))
            self.found_column = bool(tags.names) and (
                wanted is None or column_key(wanted) in ("label", *map(column_key, samples.columns))
            )
        samples = samples.with_labels(
            np.full(len(opened), UNLABELLED), getattr(opened, "logit_names", [])
        )
        return replace(opened, samples=replace(samples, tags=tags))


def _no_such_column(column: str, opened: list[ImagesOrEmbeddings]) -> FerrymanError:
    if has_it := [data for data in opened if column in data.samples.columns]:
        return FerrymanError(
            f"--label-column cannot change the labels of {has_it[0].name}, although it has a "
            f"column {column!r}. Use it with the original images, or with a label file."
        )
    lacking = "No input has a" if len(opened) > 1 else f"{opened[0].name} has no"
    return FerrymanError(f"{lacking} column {column!r}. Correct --label-column, or leave it out.")


def _wanted_part(
    data: ImagesOrEmbeddings, source: Source, settings: Settings
) -> ImagesOrEmbeddings:
    """The rows that remain after --limit, and after dropping unlabelled ones where required."""
    use = source.label_use
    if settings.limit is not None and settings.limit < len(data):
        rows = sample_rows(len(data), settings.limit, settings.seed)
        if use is LabelUse.SCARCE and not data.samples.labelled.all():
            rows = np.union1d(rows, np.flatnonzero(data.samples.labelled))
        data = data.take(rows)
    rows = np.flatnonzero(data.samples.labelled)
    if use is LabelUse.REQUIRED and not len(rows):
        raise FerrymanError(
            f"{data.name} has no labels. Use one folder per class, or pass "
            f"--{source.prefix}labels FILE."
        )
    if use in (LabelUse.REQUIRED, LabelUse.ALL_OR_NONE) and 0 < len(rows) < len(data):
        warn(f"{data.name}: left out {counted(len(data) - len(rows), 'image')} with no label.")
        return data.take(rows)
    return data


def each_of(*given: Any) -> list[Any]:
    """The inputs in these arguments. A list of paths or sets is several, any other list one."""
    kinds = str | os.PathLike | ImageSet | Embeddings | Result

    def is_several(data: Any) -> bool:
        return isinstance(data, list | tuple) and all(isinstance(item, kinds) for item in data)

    return [each for data in given for each in (data if is_several(data) else [data])]


def target_sources(given: list[Any], labels: Any, splits: Any, domains: Any) -> list[Source]:
    """One source per target of an audit. Each option is given once, or once per target."""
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
                f"{option} is given {len(values)} times, for {count} targets. Give it once, or "
                "once per target."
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
