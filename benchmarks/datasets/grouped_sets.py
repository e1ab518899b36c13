"""Sets whose images come in groups. Run it to embed them ahead of time.

Everything about groups was tuned on `TUNE`, with ResNet-18. No image of it is in `SCORE`, but its
histology tiles come from the same ten slides as the scored ones.
"""

import argparse
from dataclasses import replace

import numpy as np
from PIL import Image

import ferryman
from benchmarks import common
from ferryman.core.columns import constant, text_column
from ferryman.core.embeddings import Embeddings, joined
from ferryman.data.images import ImageSet

# The column that names the real groups, and how many of them `fit` is given.
TUNE = {"histology-tuning": ("slide", 5), "dubai-tuning": ("scene", 6), "pacs": ("domain", 3)}
SCORE = {"histology": ("slide", 5), "magnetic": ("part", 160), "dubai": ("scene", 12)}
SIZES = {"histology": 112, "magnetic": 224, "dubai": 70}
_TUNING_TILES = 1_000
_CHIP, _PURE, _CHIPS_PER_SCENE = 64, 0.8, 60
_DUBAI_CLASSES = ["building", "land", "road", "vegetation", "water"]


def dubai_chips(args: argparse.Namespace, scenes: str) -> ImageSet:
    """Chips that are mostly of one class, from the scenes whose names match this pattern."""
    rng, chips, labels, origins = np.random.default_rng(0), [], [], []
    for path in sorted((args.data / "scenes/dubai").glob(scenes)):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        truth = np.asarray(Image.open(args.data / f"scenes/dubai-truth/{path.stem}.png"))
        found = []
        for row, column in np.ndindex(*(side // _CHIP for side in truth.shape)):
            window = np.s_[row * _CHIP : (row + 1) * _CHIP, column * _CHIP : (column + 1) * _CHIP]
            counts = np.bincount(truth[window].ravel())
            if counts.argmax() and counts.max() >= _PURE * _CHIP**2:
                found.append((pixels[window], _DUBAI_CLASSES[counts.argmax() - 1]))
        for place in rng.permutation(len(found))[:_CHIPS_PER_SCENE]:
            chips.append(found[place][0])
            labels.append(found[place][1])
            origins.append(path.stem)
    columns = {"scene": origins, "area": [name.partition("_")[0] for name in origins]}
    images = ferryman.load_images((np.stack(chips), labels))
    return images.with_columns({name: text_column(values) for name, values in columns.items()})


def images_of(args: argparse.Namespace, name: str) -> ImageSet:
    if name == "magnetic":
        return ferryman.load_images(args.data / "defects/tiles.parquet")
    if name.startswith("dubai"):
        return dubai_chips(args, "*_[1-3].jpg" if name in TUNE else "*_[4-9].jpg")
    tiles = ferryman.load_images(args.data / "histology/tiles.parquet")
    return tiles.take(np.split(np.arange(len(tiles)), [_TUNING_TILES])[name in SCORE])


def embedded(args: argparse.Namespace, encoder: str, name: str) -> Embeddings:
    if name == "pacs":
        parts = [
            data.take(np.arange(400)).with_columns({"domain": constant(domain, 400)})
            for domain, data in common.pacs(args, encoder).items()
        ]
        data = joined(parts)
        return replace(data, samples=replace(data.samples, ids=[*map(str, range(len(data)))]))
    return common.cached_embeddings(
        args.work / f"embeddings/{encoder}/{name}.npz",
        lambda: images_of(args, name),
        encoder=common.ENCODERS[encoder],
        image_size=SIZES[name.partition("-")[0]],
        resize="whole",
    )


if __name__ == "__main__":
    arguments = common.parser(__doc__).parse_args()
    for each in TUNE | SCORE:
        print(embedded(arguments, "resnet18", each))
    for each in SCORE:
        print(embedded(arguments, "dinov2", each))
