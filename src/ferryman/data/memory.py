"""Images that are already in Python: arrays, tensors, lists and torch data sets."""

from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import named_labels
from ferryman.core.samples import Samples
from ferryman.data.decoding import RawImage
from ferryman.data.images import ImageSet
from ferryman.data.rasters.from_array import is_one_frame


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def from_memory(items: Any, name: str) -> ImageSet:
    """Wrap anything indexable whose items are images, (image, label) pairs or such mappings."""
    shape = tuple(getattr(items, "shape", ()))
    if isinstance(items, Image.Image) or is_one_frame(shape):
        items = [items]
    elif len(shape) == 3 and shape[0] == 3:
        if not hasattr(items, "detach"):
            raise FerrymanError(
                f"{name} has the shape {shape}, which may be one RGB image or three grey ones. "
                "Pass array[None] for one, or array[..., None] for three."
            )
        items = [items]  # That is how torch holds an image.
    if not (hasattr(items, "__len__") and hasattr(items, "__getitem__")) or not len(items):
        raise FerrymanError(
            f"{name} is of type {type(items).__name__}, and holds no images. Pass a path, an "
            "array of images, or a data set with a length."
        )
    n = len(items)
    labels: Any = [None] * n
    if _image_and_label(items[0])[1] is not None:
        # torchvision's sets list their labels, which saves decoding every image for them.
        listed = hasattr(items, "targets") and not getattr(items, "target_transform", None)
        labels = items.targets if listed else [_image_and_label(items[i])[1] for i in range(n)]
    labels, classes = named_labels(as_array(labels), getattr(items, "classes", None), name)

    def fetch(row: int) -> RawImage:
        image = _image_and_label(items[row])[0]
        return image if isinstance(image, Image.Image | bytes) else as_array(image)

    return ImageSet(name, Samples.of(labels, classes), fetch)


def _image_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, dict):
        item = (item.get("image", item.get("img")), item.get("label"))
    if not isinstance(item, tuple):
        return item, None
    label = item[1] if len(item) > 1 else None
    return item[0], label.tolist() if hasattr(label, "tolist") else label  # type: ignore[union-attr]
