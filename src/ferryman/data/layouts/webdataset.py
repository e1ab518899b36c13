"""WebDataset: tar shards in which the files that share a key form one sample."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ferryman.core.columns import text_column
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import encode_labels, named_labels
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn
from ferryman.data.archives import TarArchive
from ferryman.data.containers import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts.common import (
    IMAGE_ENDINGS,
    base_name,
    ending,
    join_parts,
    labels_if_readable,
    one_hot_columns,
    parent,
    splits_of,
    unread_file,
)
from ferryman.data.selection import LABEL_WORDS, USUAL_COLUMNS, ColumnRule, Selection
from ferryman.data.tables.label_columns import hot_classes

_SHARD_ENDINGS = (".tar", ".tar.gz", ".tgz")
_LABEL_FIELDS = ("json", "txt", "cls")
_MOST_FIELD_BYTES = 2**22
_Fields = dict[str, str]  # Each field's member.


def read_webdataset(container: Container, selection: Selection) -> ImageSet | None:
    endings = set(map(ending, container.names))
    shards = [name for name in container.names if name.lower().endswith(_SHARD_ENDINGS)]
    if shards and not endings & IMAGE_ENDINGS:
        container.used.update(shards)
        shards = selection.pick_files(shards)
        archives = [TarArchive(container, name) for name in shards]
        parts = [_images(each, _samples(each), selection) for each in archives]
        images = join_parts(parts, selection.source, split=splits_of(shards))
        return images.with_warnings(_unused_warnings(archives, selection))
    if "cls" in endings or ("json" in endings and isinstance(container, TarArchive)):
        samples = _samples(container)
        if any(fields.keys() & {"cls", "json"} for fields in samples.values()):
            chosen = selection.pick_files(sorted({parent(key) for key in samples}))
            samples = {key: fields for key, fields in samples.items() if parent(key) in chosen}
            if (images := _images(container, samples, selection)).class_names:
                splits = dict(zip(chosen, splits_of(chosen), strict=True))
                if len({*splits.values()}) < 2 or "split" in images.samples.columns:
                    return images
                return images.with_columns(
                    {"split": text_column(splits[parent(k)] for k in samples)}
                )
            warn(*images.warnings)
            container.used.clear()
    return None


def _unused_warnings(archives: list[TarArchive], selection: Selection) -> list[str]:
    """One warning about unused files for all shards, of which there may be thousands."""
    names = [
        f"{archive.path.name}: {name}"
        for archive in archives
        for name in (*archive.repeated, *(n for n in archive.names if n not in archive.used))
    ]
    message = (
        f"{selection.source}: did not use {counted(len(names), 'file')} in the shards: "
        f"{listed(names)}. A sample is one image with the cls, json and txt files of the same "
        "key, and keys must not repeat."
    )
    return [message] if names else []


def _samples(container: Container) -> dict[str, _Fields]:
    groups: dict[str, _Fields] = defaultdict(dict)
    for name in container.names:
        stem, _, field = base_name(name).partition(".")
        groups[parent(name) + stem][field] = name
    samples = (sample for key, fields in groups.items() for sample in _split_key(key, fields))
    return {
        key: {field.lower(): name for field, name in fields.items()}
        for key, fields in samples
        if IMAGE_ENDINGS & set(map(ending, fields))
    }


def _split_key(key: str, fields: _Fields) -> Iterator[tuple[str, _Fields]]:
    """The samples under a key. `cat.0.jpg` and `cat.1.jpg` are two, and not fields of `cat`."""
    by_stem: dict[str, _Fields] = defaultdict(dict)
    for field, name in fields.items():
        stem, _, last = field.rpartition(".")
        by_stem[stem][last.lower()] = name
    plain = by_stem.pop("", {})
    pictured = [stem for stem, own in by_stem.items() if IMAGE_ENDINGS & own.keys()]
    labelled = [stem for stem in pictured if by_stem[stem].keys() & _LABEL_FIELDS]
    if plain:
        apart = labelled if IMAGE_ENDINGS & plain.keys() else []
    else:
        apart = pictured if len(pictured) > 1 else labelled
    parted = set(apart)
    yield key, {f: name for f, name in fields.items() if f.rpartition(".")[0] not in parted}
    yield from ((f"{key}.{stem}", by_stem[stem]) for stem in apart)


def _images(container: Container, samples: dict[str, _Fields], selection: Selection) -> ImageSet:
    # A field such as `seg.png` is an annotation wherever there is a plain `jpg` beside it.
    files = [
        fields[min((f for f in fields if ending(f) in IMAGE_ENDINGS), key=lambda f: f.count("."))]
        for fields in samples.values()
    ]
    container.used.update(files)
    not_utf8: set[str] = set()
    values = [_values(container, fields, not_utf8) for fields in samples.values()]
    columns = {c: [v.get(c) for v in values] for c in dict.fromkeys(c for v in values for c in v)}
    plain = [c for c, cells in columns.items() if not any(isinstance(v, list) for v in cells)]
    # A list is only taken for the label where nothing simpler is one.
    simple = any(c.casefold() in (*USUAL_COLUMNS, *LABEL_WORDS) for c in plain)
    options = plain if simple and selection.label_column is None else [*columns]
    likely = ["cls"] if "cls" in options else [c for c in options if c in LABEL_WORDS]
    labels, classes, warnings = np.full(len(files), -1), list[str](), list[str]()
    if column := selection.pick_label_column(options, likely):
        cells, source = np.fromiter(columns[column], object), f"{container.path}, field {column!r}"
        labels, classes, warnings = labels_if_readable(
            lambda: named_labels(cells, None, source), len(files), selection
        )
    elif flags := one_hot_columns({c: columns[c] for c in plain}):
        labels, classes = encode_labels(hot_classes(flags))
        plain = [c for c in plain if c not in flags]
    others = {c: text_column(columns[c]) for c in plain if c != column}
    if column in not_utf8 and selection.column_rule is not ColumnRule.UNREAD:
        warnings.append(not_unicode(selection.source, classes))
    return ImageSet(
        container.path.name,
        Samples.of(labels, classes, list(samples), others),
        lambda i: unread_file(container, files[i]),
        warnings,
    )


def _values(container: Container, fields: _Fields, not_utf8: set[str]) -> dict[str, Any]:
    """A sample's `cls` and `txt` fields and the entries of its JSON.

    The names of those that were not Unicode are added to `not_utf8`.
    """
    values: dict[str, Any] = {}
    for field in (field for field in _LABEL_FIELDS if field in fields):
        container.used.add(name := fields[field])
        content = container.start_of(name, _MOST_FIELD_BYTES)
        text, unicode = decode_text(content, container.describe(name))
        try:
            if field == "json":
                record = json.loads(text)
                record = record if isinstance(record, dict) else {"json": record}
            else:
                record = {field: int(text) if field == "cls" and text.strip() else text.strip()}
        except ValueError as error:
            raise FerrymanError(
                f"{container.describe(name)} is not a valid {field} field ({error}). "
                "Correct it, or write the shard again."
            ) from error
        values |= {key: value for key, value in record.items() if not isinstance(value, dict)}
        not_utf8.update(() if unicode else record)
    return values
