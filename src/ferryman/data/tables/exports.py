"""Classes in the exports of Label Studio, FiftyOne, Datumaro, CVAT, COCO and LabelMe."""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from xml.etree import ElementTree

from ferryman.core.columns import is_scalar
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.labels import SeveralLabelsError
from ferryman.data.containers import Container
from ferryman.data.limits import check_table_objects, check_table_size
from ferryman.data.tables.table import RawTable, Records, from_records, is_file_name

_Skipped = Counter[str]  # The kinds of annotation in a file that are not classes.


def from_json(whole: Any, source: str) -> RawTable:
    if isinstance(whole, list):
        records = [(n, dict(record)) for n, record in enumerate(whole, 1)]
        if not (records and all(_is_task(record) for _, record in records)):
            return from_records(records, unit="entry")
        read: Any = _label_studio
    elif _is_task(whole):
        read, whole = _label_studio, [whole]
    elif isinstance(whole.get("labels"), dict):
        read = _fiftyone
    elif isinstance(whole.get("samples"), list):
        read = _fiftyone_samples
    elif isinstance(whole.get("items"), list) and "categories" in whole:
        read = _datumaro
    elif all(isinstance(whole.get(key), list) for key in ("images", "annotations", "categories")):
        read = _coco
    elif isinstance(whole.get("flags"), dict) and "imagePath" in whole:
        raise FerrymanError(
            f"{source} describes only one image. Pass the folder of these files as the labels."
        )
    elif any(map(is_file_name, whole)):
        read, whole = _fiftyone, {"labels": whole}
    else:
        return from_records([(1, whole)])
    try:
        return _as_table(read(whole, skipped := _Skipped()), skipped, source)
    except (LookupError, TypeError, AttributeError) as error:
        raise FerrymanError(
            f"{source} is not a complete export of image classes ({type(error).__name__}: "
            f"{cause_of(error)}). Export it again."
        ) from error


def from_xml(text: str, source: str) -> RawTable:
    try:
        return _as_table(_cvat(text, skipped := _Skipped()), skipped, source)
    except ElementTree.ParseError as error:
        raise FerrymanError(f"{source} is damaged XML ({error}). Export it again.") from error


def _as_table(entries: Iterable[dict[str, Any]], skipped: _Skipped, source: str) -> RawTable:
    """A table of the entries, which are numbered in turn unless they have a number `_n`."""
    records: Records = []
    extras, checked, has_classes = {}, set(), False
    for n, entry in enumerate(entries, 1):
        check_table_objects(source, n)
        number = entry.pop("_n", n)
        extras[number] = entry.pop("_extras", {})
        checked |= {number} if entry.pop("_checked", False) else set()
        for key, value in entry.items():
            if isinstance(value, dict):
                has_classes |= bool(names := value["choices"])
                entry[key] = value if names[1:] else next(iter(names), None)
        records.append((number, entry))
    others = ", ".join(f"{kind} ({count:,})" for kind, count in skipped.items())
    if not has_classes:
        raise FerrymanError(
            f"{source} gives no image a class{others and f', and holds only {others}'}. Export "
            "classes of whole images: choices, tags or classifications."
        )
    _drop_constant_label(records)
    warnings = (
        [f"{source}: left out the {others}, because they give no image a class."] if others else []
    )
    return from_records(
        records, unit="entry", exported=True, checked=checked, extras=extras, warnings=warnings
    )


def _drop_constant_label(records: Records) -> None:
    """Drop a tag that every image has, since the class is then an attribute of that tag."""
    values: dict[str, set[str]] = defaultdict(set)
    for _, entry in records:
        for key, value in entry.items():
            values[key] |= set() if value is None else {str(value)}
    varied = {key for key, found in values.items() if len(found) > 1} - {"file_name", "path"}
    if len(values["label"]) == 1 and varied:
        for _, entry in records:
            for key in entry.keys() - varied - {"file_name", "path"}:
                del entry[key]


def _extras(fields: Mapping[str, Any] | None, *used: str) -> dict[str, Any]:
    """The part of an entry with its other scalar fields, which are never taken for classes."""
    scalars = ((key, value) for key, value in (fields or {}).items() if is_scalar(value))
    return {"_extras": {k: v for k, v in scalars if k not in used and not k.startswith("_")}}


def _attributes(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = defaultdict(list)
    for name, value in pairs:
        found[name].append(None if value == "__undefined__" else value)
    reserved = ("label", "file_name", "path")
    return {f"{k} attribute" if k in reserved else k: _chosen(v) for k, v in found.items()}


def _chosen(names: Iterable[Any]) -> dict[str, list[Any]]:
    """Several classes in one cell, in the form that Label Studio's tables use."""
    return {"choices": [name for name in dict.fromkeys(names) if name is not None]}


def choices_in(value: Any) -> list[Any]:
    """The classes in a value that one of these tools wrote. A dict that names none is kept."""
    if isinstance(value, list | tuple):
        return [name for item in value for name in choices_in(item)]
    if not isinstance(value, dict) or {"x", "points", "bounding_box"} & value.keys():
        return [] if value is None else [value]
    if "taxonomy" in value:
        return ["/".join(map(str, path)) for path in value["taxonomy"]]
    key = next((key for key in ("choices", "classifications", "label") if key in value), None)
    return [value] if key is None else choices_in(value[key])


def _is_task(record: dict[str, Any]) -> bool:
    return isinstance(record.get("data"), dict) and bool({"annotations", "completions"} & {*record})


def _label_studio(tasks: list[Any], skipped: _Skipped) -> Iterable[dict[str, Any]]:
    """One entry per annotation, so that annotations which disagree are detected."""
    for n, task in enumerate(tasks, 1):
        texts = {key: value for key, value in task["data"].items() if isinstance(value, str)}
        files = [value for value in texts.values() if is_file_name(value) or "/" in value]
        paths = [texts["image"]] if "image" in texts else files
        entry: dict[str, Any] = {"_n": n}
        entry |= {f"{i}_file_name" if i else "file_name": p for i, p in enumerate(paths)}
        entry |= _extras(task["data"], *(key for key in texts if texts[key] in paths))
        made = task.get("annotations") or task.get("completions") or []
        kept = [each for each in made if not (each.get("was_cancelled") or each.get("skipped"))]
        skipped.update(["cancelled annotations"] * (len(made) - len(kept)))
        skipped.update(["predictions"] * (0 if kept else len(task.get("predictions") or ())))
        for annotation in [each for each in kept if each.get("ground_truth")] or kept or [{}]:
            found: dict[str, list[Any]] = defaultdict(list)
            for result in annotation.get("result") or ():
                names = choices_in(result.get("value", {}))
                if any(isinstance(name, dict) for name in names):
                    skipped[f"results of type {result.get('type')!r}"] += 1
                else:
                    found[result.get("from_name", "label")] += names
            chosen = {column: _chosen(names) for column, names in found.items()}
            yield entry | chosen | {"_checked": bool(kept)}


def _fiftyone(whole: dict[str, Any], skipped: _Skipped) -> Iterable[dict[str, Any]]:
    classes = dict(enumerate(whole.get("classes") or ()))
    for key, value in whole["labels"].items():
        found = choices_in(value)
        names = [name for name in found if not isinstance(name, dict)]
        skipped.update(["shapes"] * (len(found) - len(names)))
        names = [classes[n] if classes and isinstance(n, int) and n >= 0 else n for n in names]
        yield {"file_name": key, "label": _chosen(names), "_checked": value is not None}


def _fiftyone_samples(whole: dict[str, Any], skipped: _Skipped) -> Iterable[dict[str, Any]]:
    for sample in whole["samples"]:
        entry = {"file_name": sample["filepath"]} | _extras(sample, "filepath")
        for key, value in sample.items():
            kind = str(value.get("_cls", "")) if isinstance(value, dict) else ""
            if kind.startswith("Classification"):
                entry[key] = _chosen(n for n in choices_in(value) if not isinstance(n, dict))
                entry["_checked"] = True
            elif kind and not kind.endswith("Metadata"):
                skipped[f"fields of type {kind!r}"] += 1
        yield entry


def _datumaro(whole: dict[str, Any], skipped: _Skipped) -> Iterable[dict[str, Any]]:
    classes = dict(enumerate(c["name"] for c in whole["categories"]["label"]["labels"]))
    for item in whole["items"]:
        notes = item.get("annotations", ())
        skipped.update(f"shapes of type {n['type']!r}" for n in notes if n["type"] != "label")
        ids = (note.get("label_id") for note in notes if note["type"] == "label")
        path = (item.get("image") or {}).get("path") or item["id"]
        tags = (note.get("attributes", {}) for note in notes if note["type"] == "label")
        more = _attributes(pair for tag in tags for pair in tag.items() if isinstance(pair[1], str))
        more |= _extras(item.get("attr") or item.get("attributes"))
        yield {"file_name": path, "label": _chosen(classes[i] for i in ids if i is not None)} | more


def _coco(whole: dict[str, Any], skipped: _Skipped) -> Iterable[dict[str, Any]]:
    """One entry per image, whose class is the category of its annotations."""
    classes = {each["id"]: each["name"] for each in whole["categories"]}
    found = defaultdict(list)
    for note in whole["annotations"]:
        found[note["image_id"]].append(classes[note["category_id"]])
    for image in whole["images"]:
        entry = {"file_name": image["file_name"], "label": _chosen(found[image["id"]])}
        yield entry | _extras(image, "file_name", "id") | {"_checked": True}


def _cvat(text: str, skipped: _Skipped) -> Iterable[dict[str, Any]]:
    """One entry per image. Subsets may repeat a name, so `path` includes the subset."""
    for _, image in ElementTree.iterparse(io.BytesIO(re.sub(r"^\s*<\?.*?\?>", "", text).encode())):
        if image.tag == "image" and (name := image.get("name")):
            skipped.update(f"shapes of type {each.tag!r}" for each in image if each.tag != "tag")
            below = {"path": f"{subset}/{name}"} if (subset := image.get("subset")) else {}
            tags = _chosen(tag.get("label") for tag in image.findall("tag"))
            more = _attributes((e.get("name", ""), e.text) for e in image.findall("tag/attribute"))
            yield (
                below
                | {"file_name": name, "label": tags}
                | more
                | _extras(image.attrib, "name", "id")
            )
            image.clear()
        elif image.tag == "track":
            skipped["tracks"] += 1
            image.clear()


def labelme_classes(container: Container, names: Sequence[str]) -> dict[str, str | None]:
    """The flagged class in each LabelMe file, by path without `.json`. Empty for other JSON."""
    found: dict[str, str | None] = {}
    for name in (name for name in names if name.endswith(".json")):
        check_table_size(container.describe(name), container.size(name))
        try:
            flags = json.loads(container.read(name)).get("flags")
        except (ValueError, AttributeError) as error:
            if not found:
                return {}
            raise FerrymanError(
                f"{container.describe(name)} is damaged ({cause_of(error)}). Save it again."
            ) from error
        if not isinstance(flags, dict):
            if not found:
                return {}
            continue
        classes = [key for key, raised in flags.items() if raised and not key.startswith("__")]
        if len(classes) > 1:
            raise SeveralLabelsError(container.describe(name), classes)
        found[name[: -len(".json")]] = next(iter(classes), None)
    return found if any(found.values()) else {}
