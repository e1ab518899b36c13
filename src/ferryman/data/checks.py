"""What verbs check in their inputs before they use them."""

from dataclasses import replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.classes import check_shared_classes, classes_of
from ferryman.data.images import ImageSet
from ferryman.data.sources import Opened
from ferryman.stats.duplicates import near_duplicate_groups, near_duplicates_in
from ferryman.stats.vectors import normalised, row_keys

_MOST_TRIED, _NOTABLE = 1_000, 0.02
_ROUNDING = 2e-6


def unit_length(data: Embeddings) -> Embeddings:
    views = None if data.views is None else normalised(data.views)
    return replace(data, embeddings=normalised(data.embeddings), views=views)


def check_varied(data: Embeddings) -> None:
    """Rounding alone moves equal images a little, from batch to batch."""
    points = data.embeddings
    spread = (points.max(axis=0) - points.min(axis=0)).max()
    if len(data) > 1 and spread <= _ROUNDING * np.abs(points[0]).max():
        raise FerrymanError(
            f"{data.name}: its {len(data):,} embeddings are all identical, so nothing tells its "
            "images apart. Check the images and the encoder: `ferryman inspect --out sheet.png` "
            "shows what the network sees."
        )


def require_views(data: Embeddings | ImageSet) -> None:
    if isinstance(data, Embeddings) and data.views is None:
        raise FerrymanError(f"{data.name} has no views, which are needed. Embed with --n-views 8.")


def without_training_images(train: Embeddings, test: Embeddings) -> Embeddings | None:
    """The test images that are not also trained on. None if there are none."""
    same = np.isin(row_keys(test.embeddings), row_keys(train.embeddings))
    if same.all():
        warn(f"All images of {test.name} are in {train.name} too, so that is cross-validated.")
    elif same.any():
        warn(
            f"{test.name} shares {same.sum():,} of its {len(test):,} images with {train.name}, "
            "judging by identical embeddings. They are left out of the test."
        )
    return None if same.all() else test.take(np.flatnonzero(~same))


def warn_of_overlap(first: Embeddings, *others: Embeddings) -> None:
    known = row_keys(first.embeddings)
    for other in others:
        same = np.isin(row_keys(other.embeddings), known)
        if count := int(same.sum()):
            warn(
                f"{other.name} shares {count:,} of its {len(other):,} images with {first.name}, "
                "judging by identical embeddings. Accuracy on those is optimistic."
            )
        rest = np.flatnonzero(~same)
        tried = rest[sample_rows(len(rest), _MOST_TRIED, 0)]
        near = near_duplicates_in(other.embeddings[tried], first.embeddings).sum()
        if near and near >= _NOTABLE * len(tried):
            warn(
                f"{'About ' * (len(tried) < len(rest))}{near * len(rest) / len(tried):,.0f} of the "
                f"{len(other):,} images of {other.name} are near duplicates of images in "
                f"{first.name}. Accuracy on those is optimistic."
            )


def near_duplicate_ids(data: Embeddings) -> list[list[str]]:
    groups = near_duplicate_groups(data.embeddings)
    if groups:
        copies = sum(len(rows) - 1 for rows in groups)
        warn(f"{data.name}: {copies:,} images are near duplicates of others.")
    return [[data.ids[row] for row in rows] for rows in groups]


def check_probe_sets(
    opened: list[Opened], shots: int | None, ways: int | None, n_encoders: int
) -> None:
    """`opened` is the training set, and the test set if there is one."""
    if n_encoders > 1 and (files := [data for data in opened if isinstance(data, Embeddings)]):
        raise FerrymanError(f"{files[0].name} holds embeddings. To compare encoders, pass images.")
    train, test = opened[0], opened[-1]
    known, tested = classes_of(train), classes_of(test)
    if len(known) < 2:
        raise FerrymanError(f"{train.name} has the single class {known[0]!r}. A probe needs two.")
    check_shared_classes(train, test)
    if ways and ways > len(known):
        raise FerrymanError(
            f"--ways is {ways}, but {train.name} has {len(known)} classes. Lower it."
        )
    if unknown := [name for name in tested if name not in known]:
        fate = "are in no task" if ways else "count as errors"
        warn(f"{train.name} lacks the test classes {listed(unknown)}, whose images {fate}.")
    if absent := [name for name in known if name not in tested]:
        warn(f"{test.name} has no image of {listed(absent)}, so those go untested.")
    counts = np.bincount(train.labels)
    if shots and (short := [train.class_names[c] for c, n in enumerate(counts) if 0 < n < shots]):
        warn(f"{train.name} has fewer than {shots} images of {listed(short)}. All are used.")
