"""Maps of a Landsat scene from its shapefiles, scored against the land cover map of 1996.

Nothing was tuned on this scene. It is four years younger than its labels.
"""

import tempfile
from pathlib import Path

import numpy as np
import rasterio

import ferryman
from benchmarks import common
from benchmarks.maps import rivals
from ferryman.data.scenes.labels import read_points
from ferryman.data.scenes.scene import Scenes

COVERS = ["developed", "agriculture", "herbaceous", "shrubland", "forest", "water", "sediment"]


def stacked(folder: Path, out: Path) -> tuple[np.ndarray, np.ndarray]:
    """Write the bands as one file. It returns them, and the true map where they all have data."""
    files = [rasterio.open(each) for each in sorted(folder.glob("lsat7_*.tif"))]
    bands = np.ma.stack([each.read(1, masked=True) for each in files])
    gaps = np.ma.getmaskarray(bands).any(axis=0)
    values = np.where(gaps, 0, bands.data).astype(np.uint8)
    profile = files[0].profile | {"count": len(files), "dtype": "uint8", "nodata": 0}
    with rasterio.open(out, "w", **profile) as file:
        file.write(values)
    truth = rasterio.open(folder / "strata.tif").read(1, masked=True).filled(0)
    return np.moveaxis(values, 0, 2), np.where(gaps, 0, truth).astype(np.uint8)


def compared(args, scene: Path, labels: Path, pixels, truth, seed: int) -> dict[str, float]:
    options = {"encoder": args.encoder, "seed": seed, "overwrite": True, "quiet": True}
    fitted = ferryman.fit(scene, labels=labels, task="map", out=scene.parent / "model", **options)
    numbers = np.array([0, *(1 + COVERS.index(name) for name in fitted.classes)])
    ours = numbers[ferryman.load_model(fitted.out).predict(scene).maps[0]]
    points = read_points(labels, Scenes(ferryman.load_images(scene)), None, seed)
    points = points.take(truth[tuple(points.places.astype(int).T[::-1])] > 0)
    classes = np.array([1 + COVERS.index(name) for name in points.class_names])[points.labels]
    places, statistics = np.insert(points.places, 0, 0, axis=1), [rivals.local_statistics(pixels)]
    theirs = rivals.forest_maps(statistics, places, classes, statistics, seed)[0]
    maps = {"Ferryman": ours, "forest": theirs}
    return {name: rivals.scores([each], [truth])["mean IoU"] for name, each in maps.items()}


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--encoder", default=common.ENCODERS["dinov2"])
    options.add_argument("--draws", type=int, default=3)
    args = options.parse_args()
    folder, figures = args.data / "scenes/landsat", {}
    with tempfile.TemporaryDirectory() as scratch:
        pixels, truth = stacked(folder, scene := Path(scratch, "scene.tif"))
        draws, table = [], Path(scratch, "points.csv")
        for seed in range(args.draws):
            drawn = zip(*rivals.random_places([truth], 20, seed), strict=True)
            rows = (f"scene.tif,{x},{y},{COVERS[label - 1]}\n" for (_, x, y), label in drawn)
            table.write_text("id,x,y,label\n" + "".join(rows))
            draws.append(compared(args, scene, table, pixels, truth, seed))
        figures["20 random points per class"] = {
            name: common.spread(each[name] for each in draws) for name in draws[0]
        }
        for kind in ("points", "polygons"):
            labels = folder / f"landsat96_{kind}.shp"
            figures[labels.name] = compared(args, scene, labels, pixels, truth, 0)
    common.publish(args, "maps-landsat", figures)
