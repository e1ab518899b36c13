"""The classes of opened sources, which are matched by name."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ferryman.core.embeddings import Embeddings, labels_as_in
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import natural_order, present_classes, relabel
from ferryman.data.images import ImageSet

Data = TypeVar("Data", bound=ImageSet | Embeddings)


def classes_of(*sets: Embeddings | ImageSet) -> list[str]:
    """The names of the classes that have an image in any of the sets."""
    return natural_order(
        {n for data in sets for n in present_classes(data.labels, data.class_names)}
    )


def class_counts(data: Embeddings | ImageSet) -> dict[str, int]:
    counts = np.bincount(data.labels[data.labels >= 0], minlength=len(data.class_names))
    return {name: int(n) for name, n in zip(data.class_names, counts, strict=True) if n}


def with_classes_as_in(known: Sequence[str], data: Data) -> Data:
    """The data with its class names spelt as in `known`."""
    labels, names = labels_as_in(known, data.labels, data.class_names)
    if getattr(data, "logits", None) is not None and len(names) < len(data.class_names):
        return data
    return replace(data, samples=data.samples.with_labels(labels, names))


def on_classes(data: Embeddings, classes: list[str]) -> Embeddings:
    """The data with labels as positions in `classes`, and without its outdated logits."""
    labels = relabel(data.labels, data.class_names, classes)
    return replace(data, logits=None).with_labels(labels, classes)


def check_shared_classes(
    first: Embeddings | ImageSet, *others: Embeddings | ImageSet, otherwise: str = ""
) -> None:
    """Refuse a labelled set that shares no class with `first`. `otherwise` adds a remedy."""
    known = classes_of(first)
    for other in others:
        if known and (named := classes_of(other)) and not set(known) & set(named):
            raise FerrymanError(
                f"{first.name} ({listed(known, 4)}) and {other.name} ({listed(named, 4)}) share "
                f"no class. Classes are matched by name, so use the same names in both{otherwise}."
            )
