"""Embeddings of shifted images, cached. Run this alone to fill the cache."""

import argparse
from functools import partial

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import ferryman
from benchmarks import common
from ferryman.core.embeddings import Embeddings
from ferryman.views.corruptions import CORRUPTIONS, SEVERITIES, corrupt

# The 32 px images are enlarged to these sizes, which two cores can afford.
CIFAR_SIZES = {"resnet18": 96, "dinov2": 84}
SOURCE_IMAGES, TEST_IMAGES = 2_000, 300
STYLE_CLASSES, STYLE_IMAGES = 24, 80


def _embedded(args: argparse.Namespace, encoder: str, name: str, images) -> Embeddings:
    path = args.work / f"embeddings/{encoder}/{name}.npz"
    spec = common.ENCODERS[encoder]
    return common.cached_embeddings(path, images, encoder=spec, image_size=CIFAR_SIZES[encoder])


def corrupted_cifar(args: argparse.Namespace, encoder: str) -> tuple[Embeddings, dict]:
    """A sample of CIFAR-10's training set, and one of its test set under each corruption."""
    train = partial(ferryman.load_images, args.data / "cifar10/train.parquet", limit=SOURCE_IMAGES)
    test = ferryman.load_images(args.data / "cifar10/test.parquet", limit=TEST_IMAGES)
    names = np.array(test.class_names)[test.labels]

    def corrupted(name: str, severity: int):
        rng = np.random.default_rng(severity)
        return np.stack([corrupt(image, name, severity, rng) for image in test]), names

    return _embedded(args, encoder, "cifar10-train", train), {
        f"{name}-{level}": _embedded(
            args, encoder, f"cifar10-{name}-{level}", partial(corrupted, name, level)
        )
        for name in CORRUPTIONS
        for level in SEVERITIES
    }


def _drawn(image: Image.Image) -> Image.Image:
    large = image.convert("L").resize((96, 96), Image.Resampling.BICUBIC)
    return ImageOps.autocontrast(large.filter(ImageFilter.SMOOTH).filter(ImageFilter.CONTOUR), 2)


def _flat(image: Image.Image) -> Image.Image:
    large = image.resize((96, 96), Image.Resampling.BICUBIC)
    return ImageOps.autocontrast(large.quantize(8).convert("RGB"))


STYLES = {
    "plain": lambda image: image,
    "grey": lambda image: image.convert("L"),
    "inverted": ImageOps.invert,
    "flat": _flat,
    "drawn": _drawn,
    "soft": lambda image: image.filter(ImageFilter.GaussianBlur(0.9)),
}


def styled_cifar100(args: argparse.Namespace, encoder: str) -> dict[str, Embeddings]:
    """Domains to develop on, which no published figure is scored on. No two share an image."""
    images = ferryman.load_images(args.data / "cifar100/train.parquet")
    classes = np.random.default_rng(0).choice(100, STYLE_CLASSES, replace=False)

    def styled(position: int, style):
        chunk = slice(position * STYLE_IMAGES, (position + 1) * STYLE_IMAGES)
        rows = np.sort(np.concatenate([np.flatnonzero(images.labels == c)[chunk] for c in classes]))
        return [style(Image.fromarray(images[row])) for row in rows], images.labels[rows]

    return {
        name: _embedded(args, encoder, f"cifar100-{name}", partial(styled, position, style))
        for position, (name, style) in enumerate(STYLES.items())
    }


if __name__ == "__main__":
    arguments = common.parser(__doc__).parse_args()
    for build in (styled_cifar100, common.pacs, corrupted_cifar):
        for each in common.ENCODERS:
            build(arguments, each)
