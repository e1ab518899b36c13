"""The size of the images that a classifier was fitted on, at which it later cuts scenes."""

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.parallel import map_images
from ferryman.data.pixels import typical_side
from ferryman.data.scenes.readers import is_scene_file, stated_pixel_size
from ferryman.models.class_model import ClassModel, Tile

_SEEN, _MANY_TILES = 4, 4


def tile_of(data: ImagesOrEmbeddings) -> Tile | None:
    if not isinstance(data, ImageSet) or not (side := typical_side(data)):
        return None
    sizes = [*filter(None, map_images(_some(data), stated_pixel_size, None, {}))]
    return Tile(side, float(np.median(sizes)) if sizes else None)


def warn_of_scenes(model: ClassModel, images: ImageSet) -> None:
    if not (model.tile and any(map_images(some := _some(images), is_scene_file, None, {}))):
        return
    if (typical_side(some) or 0) >= _MANY_TILES * model.tile.side:
        warn(
            f"{model.name} was fitted on tiles of {model.tile.side} pixels, and each scene of "
            f"{images.name} gets one label as a whole. To map them tile by tile, pass --maps."
        )


def _some(images: ImageSet) -> ImageSet:
    return images.take(sample_rows(len(images), _SEEN, 0))
