"""Small images that are cut from scenes, as a set that any verb can take."""

import numpy as np
from PIL import Image

from ferryman.core.columns import overlay, take_rows, text_column
from ferryman.core.composite import Composite
from ferryman.core.samples import Samples, sample_rows
from ferryman.core.warnings import warn
from ferryman.data.decoding import ToDecode, decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.readers import is_scene_file, reader_of
from ferryman.data.scenes.scene import Scene, Scenes

SCENE_COLUMN = "scene"
_SEEN, _OVERVIEW = 8, 512
_LEAST_SIDE, _FEW_IMAGES, _BEYOND_CAMERAS = 512, 100, 8_000
_SIDES, _FEWEST, _MOST = (224, 112, 64), 1_000, 50_000
_MOSTLY_KNOWN = 0.75


class Windows(ImageSet):
    """Their ids are such as `north.tif@310,42`, which is a window's centre."""


def as_read(composite: Composite) -> Composite:
    """What leaves the pixels of a window as they are, since its bands and range are applied."""
    return Composite(n_bands=composite.channels if composite.channels > 3 else None)


def cut_around(scenes: Scenes, points: Points, sides: list[int], size: int) -> ImageSet:
    """A square of `size` pixels for each point. `sides` are its sides in the scenes' pixels."""
    composite = scenes.images._composite

    def fetch(row: int) -> ToDecode:
        scene, side = scenes[points.scenes[row]], sides[points.scenes[row]]
        extent = np.minimum(side, scene.size)
        left, top = np.clip((points.places[row] - extent / 2).round(), 0, scene.size - extent)
        box = left, top, left + extent[0], top + extent[1]
        return ToDecode(scene.read(box, (size, size)).pixels, as_read(composite))

    names = [scenes[number].id for number in points.scenes]
    ids = [f"{name}@{x},{y}" for name, (x, y) in zip(names, points.places.astype(int), strict=True)]
    inherited = take_rows(scenes.images.samples.columns, points.scenes)
    columns = overlay({SCENE_COLUMN: text_column(names)}, inherited)
    samples = Samples.of(points.labels, points.class_names, ids, columns)
    stamp = scenes.images._stamp and (lambda: f"{scenes.images.stamp()} cut to {sides} {size}")
    return Windows(scenes.name, samples, fetch, _stamp=stamp, _composite=composite)


def are_scenes(images: ImageSet) -> bool:
    """Whether they are too large to be learnt from whole. A few hundred photographs are not."""
    if images.samples.targets.known.any():
        return False

    def look(job: ToDecode) -> tuple[bool, int]:
        if is_scene_file(job):
            return True, min(reader_of(job).size)
        return False, min(decode_bands(job, _LEAST_SIDE).size)

    seen = [*map_images(images.take(sample_rows(len(images), _SEEN, 0)), look, None, {})]
    if not seen:
        return False
    marked, side = np.median(seen, axis=0)
    is_large = side >= _LEAST_SIDE * (1 - marked / 2) and (marked or len(images) < _FEW_IMAGES)
    return bool(is_large or side > _BEYOND_CAMERAS)


def cut_into_windows(images: ImageSet, skip_unreadable: bool, seed: int) -> ImageSet:
    """The largest windows of which there are enough, without those that hold little data."""
    scenes = Scenes(images, skip_unreadable)
    known = [scene.overview(_OVERVIEW).known for scene in scenes]
    for side in _SIDES:
        sides = [max(1, round(side / min(1, usual_zoom(scene)))) for scene in scenes]
        centres = [*map(_centres, scenes, known, sides)]
        if sum(map(len, centres)) >= _FEWEST:
            break
    numbers = np.repeat(np.arange(len(scenes)), [*map(len, centres)])
    points = Points.of(numbers, np.concatenate(centres))
    points = points.take(sample_rows(len(points), _MOST, seed))
    warn(
        f"{images.name} holds scenes, which are cut into {len(points):,} windows of {side} pixels. "
        "To use each image whole, pass --resize whole."
    )
    return cut_around(scenes, points, sides, side)


def usual_zoom(scene: Scene) -> float:
    """Twice the size gives finer patches. A slide is seen at one micron per pixel."""
    if not scene.is_slide:
        return 2.0
    return min(2.0, (scene.pixel_size or 0.5e-6) / 1e-6)


def _centres(scene: Scene, known: np.ndarray, side: int) -> np.ndarray:
    counts = [max(1, each // side) for each in scene.size]
    covered = np.minimum(1, np.multiply(counts, side) / scene.size) * known.shape[::-1]
    filled = Image.fromarray(known.astype(np.float32)).resize(
        (counts[0], counts[1]), Image.Resampling.BOX, (0, 0, covered[0], covered[1])
    )
    return (np.argwhere(np.asarray(filled) >= _MOSTLY_KNOWN)[:, ::-1] + 0.5) * side
