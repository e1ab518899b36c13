"""Bring several sets of embeddings onto one list of classes, matched by name."""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED, natural_order, present_classes, relabel
from ferryman.data.images import ImageSet
from ferryman.stats.vectors import normalised

Opened = TypeVar("Opened", bound=Embeddings | ImageSet)


def classes_of(*sets: Embeddings | ImageSet) -> list[str]:
    return natural_order(
        {n for data in sets for n in present_classes(data.labels, data.class_names)}
    )


def on_classes(data: Embeddings, classes: list[str]) -> Embeddings:
    """Logits are dropped, since their columns follow the old list."""
    labels = relabel(data.labels, data.class_names, classes)
    return replace(data, labels=labels, class_names=classes, logits=None)


def labelled_part(data: Opened, flag: str, warnings: list[str]) -> Opened:
    rows = np.flatnonzero(data.labels != UNLABELLED)
    if not len(rows):
        raise FerrymanError(f"{data.name} has no labels. Use class folders, or pass {flag} FILE.")
    if len(rows) == len(data):
        return data
    warnings.append(
        f"{data.name}: {len(data) - len(rows):,} images have no label and are left out."
    )
    return cast(Opened, data.take(rows))


def unit_length(data: Embeddings) -> Embeddings:
    views = None if data.views is None else normalised(data.views)
    return replace(data, embeddings=normalised(data.embeddings), views=views)


def require_views(data: Embeddings | ImageSet) -> None:
    if isinstance(data, Embeddings) and data.views is None:
        raise FerrymanError(f"{data.name} has no views, which are needed. Embed with --n-views 8.")
