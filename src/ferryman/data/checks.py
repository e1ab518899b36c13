"""Checks that a verb's opened inputs are fit for use, each alone and as training and test set."""

from dataclasses import replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn
from ferryman.data.classes import check_shared_classes, classes_of
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.stats.vectors import normalised, row_keys

_ROUNDING = 2e-6  # Relative. Equal images differ by this much from one batch to another.


def check_varied(data: Embeddings) -> None:
    """Refuse embeddings that are all the same, up to rounding."""
    points = data.embeddings
    spread = (points.max(axis=0) - points.min(axis=0)).max()
    if len(data) > 1 and spread <= _ROUNDING * np.abs(points[0]).max():
        raise FerrymanError(
            f"{data.name}: its {len(data):,} embeddings are all identical, so its images cannot "
            "be told apart. Check the images and the encoder. `ferryman inspect --out sheet.png` "
            "shows what the network sees."
        )


def require_views(data: Embeddings | ImageSet) -> None:
    """Refuse embeddings without augmented views. Images can always provide them."""
    if isinstance(data, Embeddings) and data.views is None:
        raise FerrymanError(
            f"{data.name} has no augmented views, which are needed here. Embed the images with "
            "--n-views 8."
        )


def check_probe_sets(
    opened: list[ImagesOrEmbeddings], shots: int | None, ways: int | None, n_encoders: int
) -> None:
    """Check the training set, and the test set that may follow it in `opened`, for a probe."""
    if n_encoders > 1 and (files := [data for data in opened if isinstance(data, Embeddings)]):
        raise FerrymanError(f"{files[0].name} holds embeddings. To compare encoders, pass images.")
    train, test = opened[0], opened[-1]
    known, tested = classes_of(train), classes_of(test)
    if len(known) < 2:
        raise FerrymanError(
            f"{train.name} has the single class {known[0]!r}. A probe needs at least two."
        )
    check_shared_classes(train, test)
    if ways and ways > len(known):
        raise FerrymanError(
            f"--ways is {ways}, but {train.name} has only {len(known)} classes. Lower it."
        )
    if unknown := [name for name in tested if name not in known]:
        outcome = "are left out of every task" if ways else "count as errors"
        warn(f"{train.name} lacks the test classes {listed(unknown)}, whose images {outcome}.")
    if absent := [name for name in known if name not in tested]:
        warn(f"{test.name} has no image of {listed(absent)}, so those classes are not tested.")
    counts = np.bincount(train.labels)
    if shots and (short := [train.class_names[c] for c, n in enumerate(counts) if 0 < n < shots]):
        warn(
            f"{train.name} has fewer than {shots} images of {listed(short)}. All of their images "
            "are used."
        )


def without_training_images(train: Embeddings, test: Embeddings) -> Embeddings | None:
    """The test images that are not also training images, or None if there are none."""
    same = np.isin(row_keys(test.embeddings), row_keys(train.embeddings))
    if same.all():
        warn(
            f"All images of {test.name} are in {train.name} too, so the accuracy is "
            "cross-validated instead."
        )
    elif same.any():
        warn(
            f"{test.name} shares {same.sum():,} of its {len(test):,} images with {train.name}, "
            "judging by identical embeddings. The shared images are left out of the test."
        )
    return None if same.all() else test.take(np.flatnonzero(~same))


def unit_length(data: Embeddings) -> Embeddings:
    """The embeddings and their views, scaled to length 1."""
    views = None if data.views is None else normalised(data.views)
    return replace(data, embeddings=normalised(data.embeddings), views=views)
