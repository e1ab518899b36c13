"""Which images are good and which are defective, and where a defect's mask lies."""

from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import UNLABELLED, class_name
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of, with_classes_as_in
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.models.defects.model import DEFECT

Data = TypeVar("Data", bound=ImageSet | Embeddings)
GOOD, BAD = 0, 1
_USUAL_NAMES = ("good", "normal", "ok", "pass")


def with_normal_class(images: ImageSet, given: object, from_file: bool) -> tuple[ImageSet, str]:
    """The class that --normal means. If it names the folder itself, subfolders are no classes.

    Labels `from_file` may list only the defects.
    """
    named, only_some = classes_of(images), from_file and not images.samples.targets.known.all()
    usual = [name for name in named if name.casefold() in _USUAL_NAMES]
    if given is None:
        given, *others = usual or ([] if only_some else named) or _USUAL_NAMES[:1]
        if others:
            raise FerrymanError(
                f"{images.name} has the classes {listed(named)}. Name the good one with --normal."
            )
    if not (name := class_name(given)) or name.casefold() == DEFECT:
        raise FerrymanError(f"--normal cannot be {given!r}. Give the class of the good images.")
    name = next((each for each in named if each.casefold() == name.casefold()), name)
    if name in named or not named or (only_some and not usual):
        return images, name
    if not from_file and Path(images.name).name.casefold() == name.casefold():
        return images.without_labels(), name
    raise FerrymanError(
        f"{images.name} has no class {name!r}. Set --normal to one of {listed(named, 25)}. If all "
        f"of its images are good, call the folder {name!r}."
    )


def outcomes_of(data: ImageSet | Embeddings, normal: str, reviewed: bool) -> np.ndarray:
    """`GOOD`, `BAD` or `UNLABELLED` for each image.

    Images without a label are good if no image has that class, or if `label` has `reviewed` them.
    """
    is_bad = np.array([name != normal for name in data.class_names] + [False])
    outcomes, waiting = is_bad[data.labels].astype(int), data.labels == UNLABELLED
    if waiting.any() and normal in classes_of(data) and not reviewed:
        outcomes[waiting] = UNLABELLED
        warn(f"{data.name}: left out {counted(waiting.sum(), 'image')} with no label.")
    return outcomes


def as_good_or_defect(data: Data, normal: str, kinds: Collection[str]) -> Data:
    """With every kind of defect as one class. Labels that are about something else are kept."""
    data = with_classes_as_in([normal, *kinds, DEFECT], data)
    if not {normal, *kinds, DEFECT} & {*classes_of(data)}:
        return data
    outcomes = np.array([*(name != normal for name in data.class_names), UNLABELLED])
    return data.with_labels(outcomes[data.labels], [normal, DEFECT])  # type: ignore[return-value]


def mask_of(images: ImageSet, row: int, shape: tuple[int, int]) -> np.ndarray | None:
    """The fraction of each cell of a grid that the image's mask covers, if it has one."""
    try:
        if (stored := images._mask(row)) is None:
            return None
        values = np.asarray(decode(stored)).max(axis=2)
    except UnreadableImageError as error:
        warn(f"The mask of {images.ids[row]} cannot be read ({error}), so it is not used.")
        return None
    # Some masks number their regions from 1, and others are white with a JPEG's noise.
    marked = Image.fromarray((values > values.max() // 8).astype(np.float32))
    return np.asarray(marked.resize(shape[::-1], Image.Resampling.BOX)).ravel()
