"""WebDataset: tar shards in which the files that share a key form one sample."""

import json
from collections import defaultdict
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.data.choice import Choice
from ferryman.data.containers.base import Container
from ferryman.data.containers.tar_archive import TarArchive
from ferryman.data.images import ImageSet, concatenate
from ferryman.data.label_files import LABEL_WORDS
from ferryman.data.layouts.image_files import IMAGE_ENDINGS, base_name, ending, fetch_file, parent

_SHARD_ENDINGS = (".tar", ".tar.gz", ".tgz")
_MOST_FIELD_BYTES = 2**22
_Samples = dict[str, dict[str, str]]  # Key, then field, to a member's name.


def read(container: Container, choice: Choice) -> ImageSet | None:
    endings = set(map(ending, container.names))
    shards = [name for name in container.names if name.lower().endswith(_SHARD_ENDINGS)]
    if shards and not endings & IMAGE_ENDINGS:
        archives = [TarArchive(container, name) for name in choice.pick_files(shards)]
        return concatenate(
            [_images(each, _samples(each), choice) for each in archives], choice.source
        )
    if "cls" in endings or ("json" in endings and isinstance(container, TarArchive)):
        samples = _samples(container)
        if any(fields.keys() & {"cls", "json"} for fields in samples.values()):
            chosen = choice.pick_files(sorted({parent(key) for key in samples}))
            samples = {key: fields for key, fields in samples.items() if parent(key) in chosen}
            images = _images(container, samples, choice)
            return images if images.class_names else None
    return None


def _samples(container: Container) -> _Samples:
    samples: _Samples = defaultdict(dict)
    for name in container.names:
        stem, _, field = base_name(name).partition(".")
        samples[parent(name) + stem][field.lower()] = name
    return {key: found for key, found in samples.items() if IMAGE_ENDINGS & set(map(ending, found))}


def _images(container: Container, samples: _Samples, choice: Choice) -> ImageSet:
    # A field such as `seg.png` is an annotation wherever there is a plain `jpg` beside it.
    files = [
        fields[min((f for f in fields if ending(f) in IMAGE_ENDINGS), key=lambda f: f.count("."))]
        for fields in samples.values()
    ]
    values = [_values(container, fields) for fields in samples.values()]
    columns = list(dict.fromkeys(column for found in values for column in found))
    likely = ["cls"] if "cls" in columns else [c for c in columns if c in LABEL_WORDS]
    column = choice.pick_label_column(columns, likely)
    labels, classes = encode_labels(found.get(column or "") for found in values)
    return ImageSet(
        container.path.name,
        list(samples),
        labels,
        classes,
        lambda i: fetch_file(container, files[i]),
    )


def _values(container: Container, fields: dict[str, str]) -> dict[str, Any]:
    """A sample's possible labels: its `cls` and `txt` fields and the plain keys of its JSON."""
    values: dict[str, Any] = {}
    for field in (field for field in ("json", "txt", "cls") if field in fields):
        try:
            text = container.start_of(fields[field], _MOST_FIELD_BYTES).decode("utf-8-sig").strip()
            if field != "json":
                values[field] = int(text) if field == "cls" and text else text
            elif isinstance(record := json.loads(text), dict):
                values |= {k: v for k, v in record.items() if not isinstance(v, list | dict)}
        except ValueError as error:
            raise FerrymanError(
                f"{container.describe(fields[field])} is not a valid {field} field ({error}). "
                "Correct it, or write the shard again."
            ) from error
    return values
