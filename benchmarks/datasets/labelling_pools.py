"""Heaps of images to label, each with other images to test on. Run it to embed them ahead of time.

`label` and the search for wrong labels were tuned on `TUNE`. Those of `SCORE` were scored once.
"""

import argparse
from pathlib import Path

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets.domain_pairs import KINDRED
from ferryman.core.embeddings import Embeddings
from ferryman.data.classes import classes_of, on_classes
from ferryman.data.images import ImageSet, concatenate

TUNE, SCORE = ("cifar10", "fashion", "kindred"), ("eurosat", "plants", "pacs")
SIZES = {"resnet18": 64, "dinov2": 98}
ENCODERS = (*SIZES, "refined")  # That is ResNet-18, refined on the pool without labels.
POOL, TEST = 2_700, 1_000


def options(description: str | None) -> argparse.ArgumentParser:
    known = common.parser(description)
    known.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    known.add_argument("--sets", nargs="+", choices=TUNE + SCORE, default=SCORE)
    known.add_argument("--encoders", nargs="*", choices=ENCODERS, default=ENCODERS)
    return known


def images(args: argparse.Namespace, name: str) -> ImageSet:
    """The pool, and then the test images."""
    files = {
        "cifar10": ["cifar10/train"],
        "kindred": ["cifar100/train"],
        "eurosat": ["eurosat/train"],
        "plants": ["plants/lab"],
        "pacs": [f"pacs/{domain}" for domain in common.PACS_DOMAINS],
    }
    if name == "fashion":
        found = ferryman.load_images(args.fashion, split="train")
    else:
        parts = [ferryman.load_images(args.data / f"{file}.parquet") for file in files[name]]
        found = concatenate(parts, name)
    rows = np.random.default_rng(0).permutation(len(found))
    if name == "kindred":
        rows = rows[np.isin(np.array(found.class_names)[found.labels[rows]], KINDRED[::2])]
    # Parquet is read quickly in order only, so each side is sorted.
    return found.take(np.r_[np.sort(rows[:POOL]), np.sort(rows[POOL : POOL + TEST])])


def pool_and_test(args: argparse.Namespace, encoder: str, name: str) -> list[Embeddings]:
    file, base = args.work / f"heaps/{encoder}-{name}.npz", encoder.replace("refined", "resnet18")
    given = {"encoder": common.ENCODERS[base], "image_size": SIZES[base]} | common.PUBLISHED_CROP
    if encoder == "refined" and not file.exists():
        pool = images(args, name).take(np.arange(POOL))
        given |= common.ALL_VIEWS
        given = {"encoder": ferryman.refine(pool, out=file.with_suffix(""), **given).out}
    found = common.cached_embeddings(file, lambda: images(args, name), **given)
    found = on_classes(found, classes_of(found))
    return [found.take(rows) for rows in np.split(np.arange(len(found)), [POOL])]


if __name__ == "__main__":
    arguments = options(__doc__).parse_args()
    for each in arguments.encoders:
        for chosen in arguments.sets:
            pool_and_test(arguments, each, chosen)
