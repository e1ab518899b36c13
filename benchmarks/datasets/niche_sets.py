"""The sets that `refine` is tuned and scored on."""

import argparse
from pathlib import Path

import numpy as np

import ferryman
from benchmarks.common import parser
from ferryman.data.images import ImageSet

POOL, TEST = 1_500, 1_000
SIZES = {"resnet18": 64, "dinov2": 98}
NICHE = ("eurosat", "fashion", "plants-lab", "plants-field", "sketch")
SETS = (*NICHE, "cifar10")
TUNING_SETS = ("eurosat", "fashion", "cifar10")
_TUNING_ROWS = 3_000  # The first rows of each training split. No score uses them.
_SINGLE_FILES = {
    "plants-lab": "plants/lab.parquet",
    "plants-field": "plants/field.parquet",
    "sketch": "pacs/sketch.parquet",
}


def options(description: str | None) -> argparse.ArgumentParser:
    known = parser(description)
    known.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    known.add_argument("--encoders", nargs="+", default=list(SIZES), choices=list(SIZES))
    known.add_argument("--sets", nargs="+", choices=SETS)
    return known


def pool_and_test(args: argparse.Namespace, name: str, tuning: bool = False) -> list[ImageSet]:
    """The files are shuffled, so consecutive rows are a fair sample."""
    if name in _SINGLE_FILES:
        train = test = ferryman.load_images(args.data / _SINGLE_FILES[name])
        starts = 0, POOL
    else:
        place = args.fashion if name == "fashion" else args.data / name
        train = ferryman.load_images(place, split="train")
        test = train if tuning else ferryman.load_images(place, split="test")
        starts = (0, POOL) if tuning else (_TUNING_ROWS, 0)
    return [
        images.take(np.arange(len(images))[start : start + n])
        for images, start, n in zip((train, test), starts, (POOL, TEST), strict=True)
    ]
