"""Real changes of style, site or slide, seen by both encoders. Run it to embed them ahead of time.

The second opinion was tuned on `TUNE`. No image of it is in `SCORE`, but its histology tiles and
Dubai chips come from the same slides and areas as the scored ones.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets import grouped_sets
from ferryman.core.columns import constant
from ferryman.core.embeddings import Embeddings, joined
from ferryman.core.samples import Samples

SIZES = {"resnet18": 128, "dinov2": 126}  # Those of the default judge, for images this small.
TUNE = ("pacs", "histology-tuning", "dubai-tuning")
SCORE = ("plants", "histology", "dubai")
_DOMAINS = {"pacs": common.PACS_DOMAINS, "plants": ("lab", "field")}
_EACH = {"pacs": 1_200, "plants": 1_800, "eurosat": 2_000, "aerial": 2_100}
_FEWEST, _MOST_TARGET, _SOURCE_SLIDES = 40, 600, 5


@dataclass(frozen=True)
class Shift:
    """Rows of one set. With `few_classes`, the target has only a quarter of them, or two."""

    name: str
    source: np.ndarray
    target: np.ndarray
    few_classes: bool


def embedded(args: argparse.Namespace, encoder: str, name: str) -> Embeddings:
    def cached(part: str, images) -> Embeddings:
        path = args.work / f"natural/{encoder}/{part}.npz"
        options = {"encoder": common.ENCODERS[encoder], "image_size": SIZES[encoder]}
        return common.cached_embeddings(path, images, resize="whole", **options)

    def first(file: str):
        return ferryman.load_images(args.data / f"{file}.parquet").take(np.arange(_EACH[name]))

    if name in ("eurosat", "aerial"):
        return cached(name, lambda: first("eurosat/train" if name == "eurosat" else "aerial/tiles"))
    if name not in _DOMAINS:
        return cached(name, lambda: grouped_sets.images_of(args, name))
    parts = [
        cached(f"{name}-{domain}", lambda domain=domain: first(f"{name}/{domain}"))
        for domain in _DOMAINS[name]
    ]
    data, domains = (
        joined(parts),
        np.concatenate([constant(d, _EACH[name]) for d in _DOMAINS[name]]),
    )
    samples = Samples.of(data.labels, data.class_names).with_columns({"domain": domains})
    return Embeddings(data.embeddings, samples, name=name)


def shifts(data: Embeddings, name: str, draws: int) -> Iterator[Shift]:
    """Each target with all of its classes that the source has, and then with few of them."""
    rng = np.random.default_rng(0)
    for title, source, target in _pairs(data, name, draws, rng):
        source = source & (np.bincount(data.labels, source)[data.labels] >= 10)
        target = np.flatnonzero(target & np.isin(data.labels, data.labels[source]))
        present = np.unique(data.labels[target])
        few = rng.permutation(present)[: max(2, len(data.class_names) // 4)]
        for few_classes, rows in enumerate((target, target[np.isin(data.labels[target], few)])):
            if len(rows) >= _FEWEST and (not few_classes or len(few) < len(present)):
                rows = rng.permutation(rows)[:_MOST_TARGET]
                yield Shift(title, np.flatnonzero(source), rows, bool(few_classes))


def _pairs(data: Embeddings, name: str, draws: int, rng: np.random.Generator):
    column = next(each for each in ("domain", "slide", "area") if each in data.samples.columns)
    values = data.samples.columns[column]
    for draw in range(draws if name == "plants" or column == "slide" else 1):
        names = rng.permutation(np.unique(values))
        if column == "slide":
            source = np.isin(values, names[:_SOURCE_SLIDES])
            yield from ((f"{draw} to {n}", source, values == n) for n in names[_SOURCE_SLIDES:])
            continue
        for before in names:
            for after in names[names != before]:
                yield f"{before} to {after}", values == before, values == after


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--sets", nargs="+", default=[*TUNE, *SCORE, "eurosat", "aerial"])
    arguments = options.parse_args()
    for each in arguments.sets:
        for network in SIZES:
            print(embedded(arguments, network, each), flush=True)
