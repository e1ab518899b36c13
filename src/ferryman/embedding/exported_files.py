"""What an ONNX or `.pt2` file says of itself. Those from `export` state everything."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.class_names import class_names
from ferryman.embedding.input_format import InputFormat, input_format
from ferryman.embedding.network import NetworkSpec, NoClassifierError, Role

_CLASS_KEYS = ("class_names", "classes", "names", "labels", "id2label")


def exported_format(
    spec: NetworkSpec,
    role: Role,
    metadata: Mapping[str, Any],
    shape: Sequence[int | None],
    takes_bytes: bool,
) -> InputFormat:
    """`shape` is the input's, with the batch first and the channels second."""
    if len(shape) != 4:
        raise FerrymanError(
            f"{spec.name} takes an input with {len(shape)} axes, not a batch of images. Pass a "
            "network for images, or the model folder that it was exported from."
        )
    if not _is_ours(metadata):
        return input_format(spec.as_published(role), None, shape[1:], takes_bytes=takes_bytes)
    stated = Preprocessing.from_dict(metadata["preprocessing"])
    count = 3 if shape[1] in (None, 1) else int(shape[1] or 3)
    normalised_inside = replace(stated, mean=(0.0,) * count, std=(1.0,) * count, bgr=False)
    format = input_format(spec, normalised_inside, shape[1:])
    if isinstance(format.resize, NetworkInput):  # JPEGs are decoded as for the folder itself.
        return replace(format, resize=replace(format.resize, draft=True))
    return format


def exported_classes(
    spec: NetworkSpec, metadata: Mapping[str, Any], role: Role
) -> list[str] | None:
    stated = [metadata[key] for key in _CLASS_KEYS if isinstance(metadata.get(key), list | dict)]
    if role is Role.MODEL and _is_ours(metadata) and not stated:
        raise NoClassifierError(spec.name)
    return class_names(spec.classes) or class_names(next(iter(stated), None), spec.name)


def _is_ours(metadata: Mapping[str, Any]) -> bool:
    stated = metadata.get("preprocessing")
    return "format" in metadata and isinstance(stated, dict) and "crop_share" in stated
