"""What further bands and the default range are worth.

`weight` tunes the weight of the bands' statistics on chips from the western half of a Landsat
scene, where the spectrum decides, and on EuroSAT's training tiles with their grey as a fourth band,
where texture does. `landsat` scores on the eastern half, and `depth` on EuroSAT's test tiles as 12
bits in 16-bit files.
"""

import argparse
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile

import ferryman
from benchmarks.common import ENCODERS, parser, publish, spread
from ferryman.models.stored import read_model

SIDE, PURITY, FEWEST, DRAWS = 8, 0.75, 25, 10
SIZES, TILE_SIZES = {"resnet18": 32, "dinov2": 42}, {"resnet18": 64, "dinov2": 70}


def chips(args: argparse.Namespace, east: bool) -> tuple[np.ndarray, np.ndarray]:
    """Those with data in all six bands, and mostly of one class in the scene's own map."""
    folder = args.data / "scenes/landsat"
    bands = np.dstack([tifffile.imread(file) for file in sorted(folder.glob("lsat7_*.tif"))])
    truth, found = tifffile.imread(folder / "strata.tif").astype(int), []
    for row, column in np.ndindex(len(truth) // SIDE, truth.shape[1] // SIDE):
        place = np.s_[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE]
        counts = np.bincount(truth[place].clip(0).ravel())
        usable = bands[place].min() > 0 and counts.max() >= PURITY * SIDE**2
        if usable and east == (2 * column * SIDE >= truth.shape[1]):
            found.append((bands[place], counts.argmax()))
    images, labels = map(np.array, zip(*found, strict=True))
    common = np.bincount(labels)[labels] >= FEWEST
    return images[common], labels[common]


def few_labels(points: np.ndarray, labels: np.ndarray, shots: int) -> dict[str, float]:
    """`fit`'s mean recall on the images that were not drawn."""
    recalls = []
    for seed in range(DRAWS):
        rng = np.random.default_rng(seed)
        drawn = [rng.choice(np.flatnonzero(labels == c), shots, False) for c in np.unique(labels)]
        known = np.isin(np.arange(len(labels)), drawn)
        with tempfile.TemporaryDirectory() as folder:
            ferryman.fit((points, np.where(known, labels, -1)), out=folder, seed=seed, quiet=True)
            model = read_model(folder)
        said = np.array(model.classes, int)[model.classifier.logits(points).argmax(axis=1)]
        recalls.append(np.mean([(said == c)[~known & (labels == c)].mean() for c in {*labels}]))
    return spread(100 * np.array(recalls))


def embedded(images: np.ndarray, encoder: object, size: int, **options: object) -> np.ndarray:
    options |= {"image_size": size, "quiet": True, "cache": False}
    return ferryman.embed(images, encoder=encoder, **options).embeddings


def weight(args: argparse.Namespace) -> dict:
    tiles, figures = ferryman.load_images(args.data / "eurosat/train.parquet", limit=600), {}
    with_grey = np.stack([np.dstack([each, each.mean(axis=2).astype(np.uint8)]) for each in tiles])
    for data, images, labels, sizes in (
        ("landsat", *chips(args, east=False), SIZES),
        ("eurosat", with_grey, tiles.labels, TILE_SIZES),
    ):
        for name, value in product(sizes, (0.0, 0.5, 1.0, 2.0, 4.0)):
            with mock.patch("ferryman.encoders.bands.STATISTICS_WEIGHT", value):
                points = embedded(images, ENCODERS[name], sizes[name])
            figures[f"{data}, {name}, weight {value}"] = few_labels(points, labels, 5)
    return figures


def landsat(args: argparse.Namespace) -> dict:
    images, labels = chips(args, east=True)
    plain = np.hstack([images.mean(axis=(1, 2)), images.std(axis=(1, 2))])
    figures = {"chips": np.unique(labels, return_counts=True)[1].tolist()}
    figures["band statistics alone"] = few_labels((plain - plain.mean(0)) / plain.std(0), labels, 5)
    for name, size in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            ferryman.refine(images, encoder=ENCODERS[name], image_size=size, out=folder, quiet=True)
            ways: dict[str, Callable[[], np.ndarray]] = {
                "first band": lambda: embedded(images, ENCODERS[name], size, bands=1),  # noqa: B023
                "true colour": lambda: embedded(images, ENCODERS[name], size, bands="3,2,1"),  # noqa: B023
                "all bands": lambda: embedded(images, ENCODERS[name], size),  # noqa: B023
                "all bands, refined": lambda: embedded(images, Path(folder), size),  # noqa: B023
            }
            figures |= {f"{name}, {k}": few_labels(way(), labels, 5) for k, way in ways.items()}
    return figures


def depth(args: argparse.Namespace) -> dict:
    tiles = ferryman.load_images(args.data / "eurosat/test.parquet")
    rng, pixels, figures = np.random.default_rng(0), np.stack([*tiles]), {}
    deep = 16 * pixels.astype(np.uint16) + rng.integers(0, 16, pixels.shape, np.uint16)
    for name, size in TILE_SIZES.items():
        for way, images, limits in (
            ("8 bits", pixels, None),
            ("the type's range", deep, "0,65535"),
            ("default", deep, None),
            ("auto", deep, "auto"),
            ("a third as bright, default", deep // 3, None),
            ("a third as bright, auto", deep // 3, "auto"),
        ):
            points = embedded(images, ENCODERS[name], size, range=limits)
            figures[f"{name}, {way}"] = few_labels(points, tiles.labels, 5)
    return figures


if __name__ == "__main__":
    PARTS = {"weight": weight, "landsat": landsat, "depth": depth}
    options = parser(__doc__)
    options.add_argument("--parts", nargs="+", default=list(PARTS), choices=list(PARTS))
    arguments = options.parse_args()
    for part in arguments.parts:
        publish(arguments, f"bands-{part}", PARTS[part](arguments))
