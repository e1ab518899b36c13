"""The images on which the defaults of `fit` are scored, and the encoder that they get.

Everything was tuned on other rows of EuroSAT, histology, the laboratory plants, the aerial tiles,
the magnetic tiles, the solar cells, CIFAR-10, and PACS's cartoons and sketches.
"""

import argparse
import os

import numpy as np

import ferryman
from benchmarks.datasets import grouped_sets
from benchmarks.inputs import bands
from ferryman.core.embeddings import Embeddings
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet
from ferryman.embedding.embedder import Embedder
from ferryman.training.refining.automatic import Candidates

_NICHE_ROWS = {
    "eurosat": ("eurosat/train", 3_000, 4_500),
    "histology": ("histology/tiles", 1_000, 2_400),
    "plants-lab": ("plants/lab", 0, 1_200),
    "aerial": ("aerial/tiles", 900, 2_100),
    "magnetic": ("defects/tiles", 0, 1_344),
    "solar": ("defects/solar", 500, 1_200),
    "bottles": ("defects/bottle", 0, 292),
}
_OTHER_ROWS = {
    "plants-field": ("plants/field", 0, 1_000),
    "sketch": ("pacs/sketch", 0, 800),
    "cartoon": ("pacs/cartoon", 800, 1_500),
    "painting": ("pacs/art_painting", 0, 700),
    "photo": ("pacs/photo", 0, 700),
    "cifar10": ("cifar10/test", 0, 1_000),
    "cifar100": ("cifar100/test", 0, 1_200),
}
NICHE = (*_NICHE_ROWS, "dubai", "landsat")
SETS = (*NICHE, *_OTHER_ROWS)
_DUBAI_CHIPS = 900


def images_of(args: argparse.Namespace, name: str) -> ImageSet:
    if name == "landsat":
        return ferryman.load_images(bands.chips(args, east=True))
    if name == "dubai":
        images = grouped_sets.images_of(args, name)
        rows = np.random.default_rng(0).permutation(len(images))[:_DUBAI_CHIPS]
        return images.take(np.sort(rows))
    file, start, end = (_NICHE_ROWS | _OTHER_ROWS)[name]
    images, rows = ferryman.load_images(args.data / f"{file}.parquet"), np.arange(start, end)
    if name == "magnetic":  # Two of every five parts were used for tuning.
        parts = np.unique(images.samples.columns["part"].astype(str), return_inverse=True)[1]
        rows = np.flatnonzero(parts % 5 >= 2)
    return images.take(rows)


def candidates_for(args: argparse.Namespace, name: str, unlabelled: ImageSet) -> Candidates:
    """What `--refine auto` chooses among. Each set has its own cache, so that it can be timed."""
    os.environ["FERRYMAN_CACHE"] = str(args.work / f"no-options/{name}/cache")
    embedder = Embedder(None, Settings())
    embedder.load_for(unlabelled)
    candidates = Candidates(embedder, [unlabelled], optional=True)
    candidates.learn()
    return candidates


def with_default_encoder(args: argparse.Namespace, name: str) -> Embeddings:
    """The set with its labels, as `fit` and `label` embed it before any label is known."""
    images = images_of(args, name)
    unlabelled = images.without_labels()
    candidates = candidates_for(args, name, unlabelled)
    (found,) = candidates.embedded(candidates.best(unlabelled.samples)).sets
    return found.with_labels(images.labels, images.class_names)


def pool_and_test(data: Embeddings, seed: int) -> list[Embeddings]:
    """Two thirds and one third, each in random order."""
    rows = np.random.default_rng(seed).permutation(len(data))
    return [data.take(each) for each in np.split(rows, [2 * len(rows) // 3])]
