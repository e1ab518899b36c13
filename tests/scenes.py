"""Small scenes and slides whose true maps are known, and images with tags."""

import numpy as np
import pytest
import tifffile

from tests.helpers import encoded, write_files

COVERS = ("crop", "sand", "water")
TAGS = ("blue", "green", "red")
UTM, WEST, NORTH = "EPSG:32633", 500_000, 4_000_000


def landscape(seed=0, size=(160, 120), cell=40):
    """Pixels, and the class of each counted from 1. It is a patchwork of squares."""
    rng, (width, height) = np.random.default_rng(seed), size
    shape = -(-height // cell), -(-width // cell)
    squares = rng.permutation(np.prod(shape)).reshape(shape) % 3
    truth = squares.repeat(cell, 0).repeat(cell, 1)[:height, :width]
    colours = np.array([[60, 150, 50], [200, 170, 110], [30, 60, 160]])
    pixels = colours[truth] + rng.normal(0, 12, (height, width, 3))
    return pixels.clip(1, 255).astype(np.uint8), (truth + 1).astype(np.uint8)


def write_scenes(folder, seeds):
    return write_files(folder, {f"s{n}.png": encoded(landscape(n)[0]) for n in seeds})


def write_points(path, seeds, n=30, ending="png", chosen=None):
    rows = ["id,x,y,label" + ",chosen" * bool(chosen)]
    for seed in seeds:
        truth, rng = landscape(seed)[1], np.random.default_rng(seed)
        for x, y in zip(rng.integers(0, 160, n), rng.integers(0, 120, n), strict=True):
            rows.append(
                f"s{seed}.{ending},{x},{y},{COVERS[truth[y, x] - 1]}" + f",{chosen}" * bool(chosen)
            )
    path.write_text("\n".join(rows) + "\n")
    return path


def write_geotiff(path, pixels, metres=10, nodata=None):
    rasterio = pytest.importorskip("rasterio")
    path.parent.mkdir(parents=True, exist_ok=True)
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    grid = {"crs": UTM, "transform": rasterio.Affine(metres, 0, WEST, 0, -metres, NORTH)}
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with rasterio.open(path, "w", dtype=bands.dtype, nodata=nodata, **shape, **grid) as file:
        file.write(bands)
    return path


def write_slide(path, pixels, microns=0.5):
    """A pyramid of two levels."""
    pytest.importorskip("tiffslide")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as file:
        for step in (1, 2):
            per_cm = (1e4 / microns / step,) * 2
            stated = {"resolution": per_cm, "resolutionunit": "CENTIMETER", "metadata": None}
            level = pixels[::step, ::step]
            file.write(
                level, tile=(64, 64), subfiletype=int(step > 1), compression="zlib", **stated
            )
    return path


def tagged_pictures(n, seed=0):
    """Each tag is a square of its colour, in a corner of its own."""
    rng = np.random.default_rng(seed)
    pixels, has = rng.integers(0, 70, (n, 16, 16, 3), dtype=np.uint8), rng.random((n, 3)) < 0.45
    for tag, (y, x) in enumerate([(0, 0), (0, 8), (8, 4)]):
        pixels[has[:, tag], y : y + 8, x : x + 8, 2 - tag] += 170
    return pixels, has


def write_tagged(folder, n, seed=0, labelled=None):
    """It returns the images' folder, a label file, and the truth."""
    pixels, has = tagged_pictures(n, seed)
    write_files(folder / "images", {f"{i:03}.png": encoded(each) for i, each in enumerate(pixels)})
    cells = ("|".join(np.array(TAGS)[row]) or "none" for row in has[:labelled])
    rows = "".join(f"{i:03}.png,{cell}\n" for i, cell in enumerate(cells))
    (folder / "tags.csv").write_text("id,tags\n" + rows)
    return folder / "images", folder / "tags.csv", has
