"""Copies of the images that `select` chose, named by their ids."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from ferryman.core.atomic import atomic_path
from ferryman.core.outputs import claim_folder, is_of_kind, png_titled
from ferryman.data.id_index import picture_name
from ferryman.data.images import ImageSet

_TITLE = "Chosen by ferryman select"


def claim_pictures(
    images: ImageSet, folder: Path, overwrite: bool, inputs: Iterable[object]
) -> None:
    """Refuse `folder` if a copy of any of the images would replace a file of the user's."""

    def is_copy(row: int, path: Path) -> bool:
        if is_of_kind(path, png_titled(_TITLE)):
            return True
        with Image.open(path, formats=["PNG"]) as untitled:  # As earlier releases wrote them.
            return np.array_equal(np.asarray(untitled), images[row])

    there = {path.name for path in folder.glob("*")}
    names = enumerate(map(picture_name, images.ids))
    taken = {name: partial(is_copy, row) for row, name in names if name in there}
    claim_folder(folder, taken, overwrite, inputs, "--pictures")


def write_pictures(images: ImageSet, folder: Path) -> None:
    """Write each image as a PNG that is named by its id."""
    texts = PngInfo()
    texts.add_text("Title", _TITLE)
    for image_id, pixels in zip(images.ids, images, strict=True):
        with atomic_path(folder / picture_name(image_id)) as file:
            Image.fromarray(pixels).save(file, "PNG", pnginfo=texts)
