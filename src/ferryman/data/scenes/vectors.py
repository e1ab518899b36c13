"""Points, lines and polygons from GeoJSON, shapefiles, GeoPackages and QuPath, as points."""

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, cause_of, counted, listed, missing_extra
from ferryman.core.labels import class_name
from ferryman.core.text import decode_text
from ferryman.core.warnings import warn
from ferryman.data.scenes.georeference import reprojected
from ferryman.data.scenes.points import CLASS_WORDS, Points, scene_column
from ferryman.data.scenes.scene import Scene, Scenes
from ferryman.data.selection import USUAL_COLUMNS, column_key
from ferryman.data.tables.id_index import IdIndex

_PER_CLASS, _TRIES = 600, 64
_PIXELS_PER_POINT, _LINE_WIDTH = 4, 4
_DEFAULT_OF_GEOJSON = (None, "EPSG:4326", "EPSG:4979", "OGC:CRS84")


@dataclass(frozen=True)
class _Layer:
    """`scenes` name each shape's scene, if a field does."""

    path: Path
    shapes: np.ndarray
    labels: np.ndarray
    crs: str | None
    scenes: np.ndarray | None


def read_vectors(files: list[Path], scenes: Scenes, label_column: str | None, seed: int) -> Points:
    if not (find_spec("pyogrio") and find_spec("shapely")):
        raise missing_extra(f"Reading {files[0]}", "geo")
    placed: list[tuple[int, Any, str]] = []
    index, total, used = IdIndex(scenes.images.ids), 0, 0
    for layer in (each for path in files for each in _layers(path, label_column)):
        found = [*_on_scenes(layer, scenes, index)]
        placed += [(number, shape, layer.labels[row]) for number, shape, row in found]
        total, used = total + len(layer.shapes), used + len({row for *_, row in found})
    source = files[0] if len(files) == 1 else files[0].parent
    if not placed:
        raise FerrymanError(
            f"None of the labelled shapes in {source} lies on a scene of {scenes.name}. Check "
            "their coordinate system, which a shapefile keeps in its .prj file."
        )
    if used < total:
        warn(f"{source}: left out {counted(total - used, 'shape')} that no scene covers.")
    return _sampled(placed, np.random.default_rng(seed))


def _layers(path: Path, label_column: str | None) -> Iterator[_Layer]:
    import pyogrio
    import shapely

    fields, found = list[str](), False
    try:
        with warnings.catch_warnings(action="ignore"):
            source = _as_collection(path) if path.suffix.lower().endswith("json") else path
            numbers = [n for n, (_, kind) in enumerate(pyogrio.list_layers(source)) if kind]
            layers = [pyogrio.raw.read(source, layer=n, force_2d=True) for n in numbers]
    except (ValueError, RuntimeError, OSError) as error:
        raise FerrymanError(
            f"{path} cannot be read as vectors ({cause_of(error)}). Export it again. A shapefile "
            "needs its .shx and .dbf files beside it."
        ) from error
    for meta, _, geometry, values in layers:
        fields += [*meta["fields"]]
        keys = [*map(column_key, meta["fields"])]
        wanted = [column_key(label_column)] if label_column else [*USUAL_COLUMNS, *CLASS_WORDS]
        if "classification" in keys and not label_column:  # QuPath's `name` is not a class.
            wanted = ["classification"]
        if not (key := next((each for each in wanted if each in keys), None)):
            found |= not len(geometry)
            continue
        labels = np.array([*map(_class_in, values[keys.index(key)].tolist())], object)
        shapes = shapely.from_wkb(geometry, on_invalid="fix")
        kept = labels.astype(bool) & ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        if lacking := int((~kept).sum()):
            warn(f"{path}: left out {counted(lacking, 'shape')} with no {key}.")
        position, found = scene_column(keys), True
        named = None if position is None else values[position][kept].astype(str)
        yield _Layer(path, shapes[kept], labels[kept], meta["crs"], named)
    if not found:
        raise FerrymanError(
            f"{path} has no field for the class. Its fields are {listed(fields, 25) or 'none'}. "
            "Name the one to use with --label-column."
        )


def _as_collection(path: Path) -> bytes:
    """QuPath can export a bare list of features, which GDAL does not take for GeoJSON."""
    whole = json.loads(decode_text(path.read_bytes(), str(path))[0])
    whole = {"type": "FeatureCollection", "features": whole} if isinstance(whole, list) else whole
    return json.dumps(whole).encode()


def _class_in(value: Any) -> str | None:
    if isinstance(value, str) and value.startswith("{"):  # QuPath's classification.
        stated = json.loads(value)
        value = stated.get("name") or ": ".join(stated.get("names", ()))
    return class_name(value.strip() if isinstance(value, str) else value)


def _on_scenes(layer: _Layer, scenes: Scenes, index: IdIndex) -> Iterator[tuple[int, Any, int]]:
    """Each part of a shape in a scene's pixels, with the scene's number and the shape's row."""
    import shapely

    in_system: dict[str, np.ndarray] = {}
    owners = None
    for number, scene in enumerate(scenes):
        rows = np.arange(len(layer.shapes))
        if place := scene.georeference:
            if str(place.crs) not in in_system:
                in_system[str(place.crs)] = _reprojected(layer, place.crs)
            shapes = shapely.transform(in_system[str(place.crs)], place.to_pixels)
        elif any(each.georeference for each in scenes):
            continue
        else:
            owners = _owners(layer, scenes, index) if owners is None else owners
            rows = rows[owners == number]
            shapes = _as_pixels(layer, rows, scene)
        frame = shapely.box(*scene.box)
        near = shapely.intersects(shapely.envelope(shapes), frame)
        inside = shapely.intersection(shapely.make_valid(shapes[near]), frame)
        for shape, row in zip(inside, rows[near], strict=True):
            parts = shapely.get_parts(shapely.get_parts(shape))
            most = shapely.get_dimensions(parts).max(initial=0)
            kept = (shapely.get_dimensions(parts) == most) & ~shapely.is_empty(parts)
            yield from ((number, part, row) for part in parts[kept])


def _reprojected(layer: _Layer, crs: Any) -> np.ndarray:
    import shapely

    # GeoJSON is in degrees by definition, but is often saved in a scene's own coordinates.
    beyond = np.abs(shapely.get_coordinates(layer.shapes)).max(initial=0) > 360
    own = None if beyond and layer.crs in _DEFAULT_OF_GEOJSON else layer.crs
    try:
        return shapely.transform(layer.shapes, lambda points: reprojected(points, own, crs))
    except Exception as error:  # PROJ's errors have a private type.
        raise FerrymanError(
            f"{layer.path} cannot be converted to the scenes' coordinates ({cause_of(error)}). "
            "Check its coordinate system."
        ) from error


def _owners(layer: _Layer, scenes: Scenes, index: IdIndex) -> np.ndarray:
    """The scene of each shape that is given in pixels."""
    names = [] if layer.scenes is None else layer.scenes.tolist()
    found = np.array([each[0] if len(each := index.find(name)) == 1 else -1 for name in names], int)
    if (found >= 0).any():
        return found
    named = index.find(layer.path.stem)
    if len(named) == 1 or len(scenes) == 1:
        return np.full(len(layer.shapes), named[0] if named else 0)
    warn(
        f"{layer.path} does not say which scene it belongs to. Name it like its scene, such as "
        f"{Path(scenes[0].id).stem}{layer.path.suffix}."
    )
    return np.full(len(layer.shapes), -1)


def _as_pixels(layer: _Layer, rows: np.ndarray, scene: Scene) -> np.ndarray:
    import shapely

    if not len(shapes := layer.shapes[rows]):
        return shapes
    left, top, right, bottom = shapely.total_bounds(shapes)
    in_degrees = len(shapes) > 1 and max(right - left, bottom - top) < 3
    if in_degrees or layer.crs not in _DEFAULT_OF_GEOJSON:
        raise FerrymanError(
            f"{layer.path} is in map coordinates, but {scene.id} has none. Pass the scene as a "
            "GeoTIFF, or save the shapes in its pixels."
        )
    # QGIS lays a picture without coordinates below the axis.
    return shapely.transform(shapes, lambda points: points * [1, -1 if bottom <= 0 else 1])


def _sampled(placed: list[tuple[int, Any, str]], rng: np.random.Generator) -> Points:
    """Small shapes get more points for their area, which the weights undo."""
    import shapely

    numbers, shapes, names = (np.array(each, object) for each in zip(*placed, strict=True))
    kinds = shapely.get_dimensions(shapes)
    areas = np.choose(kinds, [1, _LINE_WIDTH * shapely.length(shapes), shapely.area(shapes)]).clip(
        1
    )
    totals = Counter[str]()
    for name, area in zip(names, areas, strict=True):
        totals[name] += area**0.5
    wanted = _PER_CLASS * areas**0.5 / [totals[name] for name in names]
    counts = np.minimum(wanted, areas / _PIXELS_PER_POINT).round().clip(1).astype(int)
    drawn = [_within(shape, count, rng) for shape, count in zip(shapes, counts, strict=True)]
    rows, places = np.repeat(np.arange(len(shapes)), [*map(len, drawn)]), np.concatenate(drawn)
    # Where polygons overlap, the smaller one is meant: a tumour within the stroma.
    point, cover = shapely.STRtree(shapes).query(shapely.points(places), "within")
    own = rows[point]
    hidden = (kinds[cover] == 2) & (kinds[own] == 2) & (areas[cover] < areas[own])
    kept = ~np.isin(np.arange(len(rows)), point[hidden & (numbers[cover] == numbers[own])])
    return Points.of(
        numbers[rows],
        places,
        names[rows].tolist(),
        weights=(areas / np.bincount(rows))[rows],
        anchors=shapely.get_coordinates(shapely.centroid(shapes))[rows],
        dense=bool(kinds.any()),
    ).take(kept)


def _within(shape: Any, count: int, rng: np.random.Generator) -> np.ndarray:
    import shapely

    if shape.area:
        places = rng.uniform(shape.bounds[:2], shape.bounds[2:], (count * _TRIES, 2))
        if len(inside := places[shapely.contains_xy(shape, *places.T)]):
            return inside[:count]
    elif shape.length:
        along = shapely.line_interpolate_point(shape, rng.random(count), normalized=True)
        return shapely.get_coordinates(along)
    return shapely.get_coordinates(shape.representative_point())
