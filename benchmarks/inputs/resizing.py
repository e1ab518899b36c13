"""Four ways to fit an image to a network: crop, squash, pad, or keep its proportions.

Our copies of the plants and PACS are square, where the last three coincide. So those sets are also
scored on oblong windows of each image, of up to 2.5 to 1.
"""

import argparse
import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import torch
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

import ferryman
from benchmarks.common import ENCODERS, parser, publish, spread
from ferryman.core.preprocessing import Preprocessing, resized
from ferryman.stats.vectors import normalised

SETS = {
    "tiles": "defects/tiles.parquet",
    "plants": "plants/field.parquet",
    "paintings": "pacs/art_painting.parquet",
    "sketches": "pacs/sketch.parquet",
}
SIZES = {"resnet18": {"tiles": 224, "other": 128}, "dinov2": {"tiles": 224, "other": 126}}
MOST_IMAGES, SPLITS, WIDEST = 1_400, 5, 2.5


def ways(published: Preprocessing, step: int) -> dict[str, Callable[[Image.Image], Image.Image]]:
    """All but `crop` show the whole image, and all give about as many pixels."""
    size, method = published.image_size, Image.Resampling[published.interpolation.upper()]
    grey = tuple(round(255 * each) for each in published.mean)

    def kept(image: Image.Image) -> Image.Image:
        scale = size / np.sqrt(image.width * image.height)
        return image.resize([round(side * scale / step) * step for side in image.size], method)

    return {
        "crop": lambda image: resized(image, published),
        "squash": lambda image: resized(image, replace(published, squash=True, crop_share=1.0)),
        "pad": lambda image: ImageOps.pad(image, (size, size), method, grey),
        "keep": kept,
    }


def window(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    ratio = np.exp(rng.uniform(-np.log(WIDEST), np.log(WIDEST)))
    sides = (
        round(side / max(1, by)) for side, by in zip(image.size, (ratio, 1 / ratio), strict=True)
    )
    return ImageOps.fit(image, tuple(sides))


def scores(points: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> dict[str, float]:
    """The mean recall of logistic regression on held-out groups, over several splits."""
    points = normalised(points - points.mean(axis=0))
    model = LogisticRegression(C=10, class_weight="balanced", max_iter=500)
    folds = (StratifiedGroupKFold(5, shuffle=True, random_state=seed) for seed in range(SPLITS))
    answers = (cross_val_predict(model, points, labels, groups=groups, cv=cv) for cv in folds)
    return spread(100 * balanced_accuracy_score(labels, each) for each in answers)


@torch.inference_mode()
def measure(args: argparse.Namespace, encoder: str, name: str) -> dict[str, dict]:
    table = pq.read_table(args.data / SETS[name]).slice(0, MOST_IMAGES)
    images = [Image.open(io.BytesIO(c["bytes"])).convert("RGB") for c in table["image"].to_pylist()]
    labels = table["label"].to_numpy()
    groups = table["part"].to_numpy() if name == "tiles" else np.arange(len(labels))
    size = SIZES[encoder].get(name, SIZES[encoder]["other"])
    network = ferryman.load_encoder(ENCODERS[encoder], image_size=size, resize="crop")
    every = ways(network.preprocessing, 14 if encoder == "dinov2" else 8)
    cases = {f"{name}, {way}": (images, every[way]) for way in every}
    if name != "tiles":
        rng = np.random.default_rng(0)
        oblong = [window(image, rng) for image in images]
        cases = {key: case for key, case in cases.items() if key.endswith(("crop", "squash"))}
        cases |= {f"oblong {name}, {way}": (oblong, every[way]) for way in every}

    def embedded(image: Image.Image) -> np.ndarray:
        return network(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None])[0].numpy()

    return {
        f"{encoder}, {key}": scores(np.stack([embedded(way(i)) for i in shown]), labels, groups)
        for key, (shown, way) in cases.items()
    }


if __name__ == "__main__":
    arguments = parser(__doc__).parse_args()
    for network_name in SIZES:
        for set_name in SETS:
            figures = measure(arguments, network_name, set_name)
            publish(arguments, f"resizing-{network_name}-{set_name}", figures)
