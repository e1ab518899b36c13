"""Masks, in which each pixel's value or colour is its class, as a sample of points."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ferryman.core.errors import FerrymanError, cause_of, counted, listed
from ferryman.core.labels import without_numbers
from ferryman.core.progress import progress
from ferryman.core.text import decode_text
from ferryman.core.warnings import warn
from ferryman.data.layouts.masks import MaskFinder
from ferryman.data.scenes.georeference import Georeference, reprojected
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.readers import gdal, georeference_of, needs_gdal, open_dataset
from ferryman.data.scenes.scene import Scene, Scenes

CLASSES_KEY, _CLASS_LIST = "CLASSES", "classes.txt"
MOST_CLASSES = 255
_LONGEST_SIDE = 4_096
_IN_ALL, _PER_SCENE, _PER_CLASS = 20_000, (200, 4_000), 40
_NO_DATA, _IGNORED = -(2**40), 255


@dataclass(frozen=True)
class _Mask:
    """A colour is held as one number. `names` are those that a map of Ferryman's own states."""

    values: np.ndarray
    coloured: bool
    names: list[str] | None
    georeference: Georeference | None = None
    states_no_data: bool = False


def read_masks(files: list[Path], root: Path, scenes: Scenes, seed: int) -> Points:
    """Rare classes get more points for their area, which the weights undo."""
    rng, parts, masks = np.random.default_rng(seed), [], list[_Mask]()
    count = int(np.clip(_IN_ALL / len(scenes), *_PER_SCENE))
    with progress("Reading the masks", len(scenes)) as report:
        for number, path, mask in _paired(files, root, scenes):
            drawn = _drawn(mask, path, scenes[number], count, rng)
            parts.append((np.full(len(drawn[0]), number), *drawn))
            masks.append(_Mask(np.zeros(0), mask.coloured, mask.names, None, mask.states_no_data))
            report(number)
    if not sum(len(part[0]) for part in parts):
        raise FerrymanError(
            f"No mask in {root} belongs to a scene of {scenes.name}. Name each mask like its "
            f"scene, such as {Path(scenes[0].id).stem}.png."
        )
    if len(parts) < len(scenes):
        warn(f"{root} has no mask for {counted(len(scenes) - len(parts), 'scene')}.")
    numbers, places, values, weights = map(np.concatenate, zip(*parts, strict=True))
    names = _meanings(np.unique(values).tolist(), masks[0], root)
    labels = [names[value] for value in values.tolist()]
    is_whole = np.average([name is not None for name in labels], weights=weights) > 0.5
    return Points.of(numbers, places, labels, weights=weights, dense=True, representative=is_whole)


def _paired(files: list[Path], root: Path, scenes: Scenes) -> Iterator[tuple[int, Path, _Mask]]:
    folder = root if root.is_dir() else root.parent
    mask_of = MaskFinder([path.relative_to(folder).as_posix() for path in files], ())
    alone = _read(files[0]) if len(files) == 1 else None
    for number, scene in enumerate(scenes):
        if alone and (len(scenes) == 1 or (alone.georeference and scene.georeference)):
            yield number, files[0], alone
        elif name := mask_of(scene.id) or mask_of(f"{scene.id}.tif"):
            yield number, folder / name, _read(folder / name)


def _read(path: Path) -> _Mask:
    try:
        return _through_gdal(path) if needs_gdal(path) else _through_pillow(path)
    except (OSError, ValueError) as error:
        raise FerrymanError(
            f"The mask {path} cannot be read ({cause_of(error)}). Save it again as PNG or TIFF."
        ) from error


def _through_pillow(path: Path) -> _Mask:
    with Image.open(path) as image:
        names = json.loads(image.info.get(CLASSES_KEY, "null"))
        values = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    gaps = values[..., -1] == 0 if values.shape[2] in (2, 4) else np.isnan(values[..., 0])
    return _Mask(*_as_numbers(values, gaps), names)


def _through_gdal(path: Path) -> _Mask:
    with open_dataset(path) as dataset, gdal():
        step = max(1, max(dataset.shape) / _LONGEST_SIDE)
        shape = round(dataset.height / step), round(dataset.width / step)
        values = np.moveaxis(dataset.read(out_shape=(dataset.count, *shape)), 0, 2)
        gaps = (dataset.dataset_mask(out_shape=shape) == 0) | np.isnan(values[..., 0])
        if place := georeference_of(dataset):
            scale = place.transform.scale(dataset.width / shape[1], dataset.height / shape[0])
            place = Georeference(place.crs, place.transform @ scale)
        names = json.loads(dataset.tags().get(CLASSES_KEY, "null"))
        return _Mask(*_as_numbers(values, gaps), names, place, dataset.nodata is not None)


def _as_numbers(values: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, bool]:
    values = np.nan_to_num(values[..., : 3 if values.shape[2] > 2 else 1]).clip(-(2**31), 2**31)
    coloured = bool((values != values[..., :1]).any())
    numbers = values[..., 0].astype(np.int64)
    if coloured:
        numbers = values.astype(np.int64) @ np.array([2**16, 2**8, 1])
    return np.where(gaps, _NO_DATA, numbers), coloured


def _drawn(
    mask: _Mask, path: Path, scene: Scene, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Places in the scene, the values there, and how many pixels each stands for."""
    flat, (height, width) = mask.values.ravel(), mask.values.shape
    if len(found := np.setdiff1d(flat, [_NO_DATA])) > MOST_CLASSES:
        raise FerrymanError(
            f"{path} has {len(found):,} different values, so it is not a mask of classes. JPEG and "
            "smooth resizing add such values: save the original mask as PNG."
        )
    rows, weights = [np.zeros(0, int)], [np.zeros(0)]
    for value in found:
        own = np.flatnonzero(flat == value)
        n = min(len(own), max(_PER_CLASS, round(count * len(own) / flat.size)))
        rows.append(rng.choice(own, n, replace=False))
        weights.append(np.full(n, len(own) / n))
    chosen = np.concatenate(rows)
    places = np.column_stack(np.divmod(chosen, width)[::-1]) + 0.5
    if (theirs := mask.georeference) and (ours := scene.georeference):
        places = ours.to_pixels(reprojected(theirs.to_world(places), theirs.crs, ours.crs))
    elif abs(height * scene.size[0] / width - scene.size[1]) > 2 + scene.size[0] / width:
        raise FerrymanError(
            f"{path} has {width:,} × {height:,} pixels, which does not fit the {scene.size[0]:,} × "
            f"{scene.size[1]:,} of {scene.id}. Save the mask at the size of its scene."
        )
    else:
        places *= np.divide(scene.size, (width, height))
    inside = ((places >= 0) & (places < scene.size)).all(axis=1)
    return places[inside], flat[chosen][inside], np.concatenate(weights)[inside]


def _meanings(values: list[int], mask: _Mask, root: Path) -> dict[int, str | None]:
    """0 means no label, unless another value does or there would be only one class."""
    names = {value: f"#{value:06x}" if mask.coloured else str(value) for value in values}
    stated = mask.names or _listed_names(root)
    ignores = not mask.coloured and len(values) > 2 and values[-1] == _IGNORED > values[-2] + 127
    zero_is_class = not mask.names and (ignores or mask.states_no_data or len(values) == 2)
    zero_is_class |= bool(stated and not mask.names and len(stated) == values[-1] + 1)
    first = 0 if zero_is_class and 0 in values else 1
    if stated and not mask.coloured:
        names |= dict(enumerate(stated, first))
    elif first == 0 and len(values) == 2:
        names[0] = "background"
    unlabelled = [*[0] * first, *[_IGNORED] * ignores]
    if (present := [each for each in unlabelled if each in values]) and not mask.names:
        warn(
            f"{root}: pixels with the value {listed(present)} are taken to have no label. If 0 is "
            f"a class, list all class names in a file {_CLASS_LIST} beside the masks."
        )
    return {**names, **dict.fromkeys(unlabelled)}


def _listed_names(root: Path) -> list[str] | None:
    if not (path := (root if root.is_dir() else root.parent) / _CLASS_LIST).is_file():
        return None
    text = decode_text(path.read_bytes(), str(path))[0]
    return without_numbers([line.strip() for line in text.strip().splitlines()])
