"""Embeddings of real images before and after a shift, cached. Run this alone to fill the cache.

The audit and `fit` were tuned on the data sets of `TUNE`. Those of `SCORE` were scored once.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import ferryman
from benchmarks import common
from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.views.corruptions import corrupt

Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]

# What two cores can afford.
CIFAR_SIZES = {"resnet18": 64, "dinov2": 70}
EUROSAT_SIZES = {"resnet18": 96, "dinov2": 84}
PLANT_SIZES = {"resnet18": 128, "dinov2": 126}
# Eight of CIFAR-100's superclasses, so that classes resemble each other as a niche set's do.
KINDRED = """
    beaver dolphin otter seal whale  orchid poppy rose sunflower tulip  bottle bowl can cup plate
    bed chair couch table wardrobe  bee beetle butterfly caterpillar cockroach
    bear leopard lion tiger wolf  cloud forest mountain plain sea
    maple_tree oak_tree palm_tree pine_tree willow_tree
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Domains:
    """`same` comes from the distribution of `source`. No target shares an image with it."""

    source: Embeddings
    same: Embeddings
    shifted: dict[str, Embeddings]


def _styled(style: Callable[[Image.Image], Image.Image]) -> Change:
    return lambda image, rng: np.asarray(style(Image.fromarray(image)).convert("RGB"))


def _corrupted(name: str, severity: int) -> Change:
    return lambda image, rng: corrupt(image, name, severity, rng)


def _drawn(image: Image.Image) -> Image.Image:
    large = image.convert("L").resize((96, 96), Image.Resampling.BICUBIC)
    return ImageOps.autocontrast(large.filter(ImageFilter.SMOOTH).filter(ImageFilter.CONTOUR), 2)


def _flat(image: Image.Image) -> Image.Image:
    large = image.resize((96, 96), Image.Resampling.BICUBIC)
    return ImageOps.autocontrast(large.quantize(8).convert("RGB"))


CHANGES: dict[str, Change] = {
    "plain": lambda image, rng: image,
    "grey": _styled(ImageOps.grayscale),
    "inverted": _styled(ImageOps.invert),
    "flat": _styled(_flat),
    "drawn": _styled(_drawn),
    "soft": _styled(lambda image: image.filter(ImageFilter.GaussianBlur(0.9))),
    "noise": _corrupted("gaussian_noise", 2),
    "jpeg": _corrupted("jpeg_compression", 3),
    "bright": _corrupted("brightness", 3),
    "fog": _corrupted("fog", 4),
    "contrast": _corrupted("contrast", 3),
    "impulse": _corrupted("impulse_noise", 3),
    "motion": _corrupted("motion_blur", 3),
    "pixelate": _corrupted("pixelate", 4),
    "snow": _corrupted("snow", 3),
}


def _changed(
    args: argparse.Namespace,
    encoder: str,
    sizes: dict[str, int],
    file: str,
    change: str,
    each: int,
    classes: list[str] | None = None,
) -> Embeddings:
    """The first `each` images of every class, changed."""

    def images():
        found, rng = ferryman.load_images(args.data / f"{file}.parquet"), np.random.default_rng(0)
        names = np.array(found.class_names)[found.labels]
        groups = [np.flatnonzero(names == name)[:each] for name in classes or found.class_names]
        rows = np.sort(np.concatenate(groups))
        return np.stack([CHANGES[change](found[row], rng) for row in rows]), names[rows]

    path = args.work / f"embeddings/{encoder}/{file.replace('/', '-')}-{change}.npz"
    spec = common.ENCODERS[encoder]
    return common.cached_embeddings(path, images, encoder=spec, image_size=sizes[encoder])


def _each_against_the_rest(sets: dict[str, Embeddings]) -> dict[str, Domains]:
    def halves(data: Embeddings) -> list[Embeddings]:
        return [data.take(np.arange(start, len(data), 2)) for start in (0, 1)]

    return {
        name: Domains(*halves(data), {other: sets[other] for other in sets if other != name})
        for name, data in sets.items()
    }


def cifar100(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    get = partial(_changed, args, encoder, CIFAR_SIZES)
    changes = ("jpeg", "grey", "soft", "noise", "flat", "inverted", "drawn")
    shifted = {name: get("cifar100/test", name, 70, KINDRED) for name in changes}
    source, same = get("cifar100/train", "plain", 70), get("cifar100/test", "plain", 70)
    return {"train": Domains(source, same, shifted)}


def pacs(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    return _each_against_the_rest(common.pacs(args, encoder))


def cifar10(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    get = partial(_changed, args, encoder, CIFAR_SIZES)
    changes = ("bright", "fog", "contrast", "impulse", "motion", "pixelate", "snow")
    shifted = {name: get("cifar10/test", name, 120) for name in changes}
    source, same = get("cifar10/train", "plain", 300), get("cifar10/test", "plain", 500)
    return {"train": Domains(source, same, shifted)}


def eurosat(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    get = partial(_changed, args, encoder, EUROSAT_SIZES)
    changes = ("bright", "fog", "contrast", "motion", "grey")
    shifted = {name: get("eurosat/test", name, 120) for name in changes}
    source, same = get("eurosat/train", "plain", 300), get("eurosat/test", "plain", 150)
    return {"train": Domains(source, same, shifted)}


def plants(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    return _each_against_the_rest(
        {
            name: common.cached_embeddings(
                args.work / f"embeddings/{encoder}/plants-{name}.npz",
                lambda name=name: args.data / f"plants/{name}.parquet",
                encoder=common.ENCODERS[encoder],
                image_size=PLANT_SIZES[encoder],
            )
            for name in ("lab", "field")
        }
    )


def gaussians(args: argparse.Namespace, encoder: str) -> dict[str, Domains]:
    """No images, so that what is tuned does not rest on the habits of two encoders alone."""
    width, k, each = {"resnet18": 128, "dinov2": 32}[encoder], 24, 200
    rng, labels = np.random.default_rng(width), np.arange(k * each) % k
    found = {}
    for gap in (2.5, 3.5, 5, 9):
        means = rng.normal(size=(k, width)) * gap / np.sqrt(2 * width)
        centre = rng.normal(size=width) * rng.choice([0, 0.5, 2])

        def drawn(moved, noise=1.0, centre=centre):
            points = centre + moved[labels] + noise * rng.normal(size=(len(labels), width))
            return from_arrays({"embeddings": points, "labels": labels}, "gaussians")

        step, own = means.std() * rng.normal(size=width), means.std() * rng.normal(size=means.shape)
        shifted = {
            "moved": drawn(means + step),
            "moved far": drawn(means + 3 * step),
            "moved along the means": drawn(means + step + means[:8].sum(axis=0) * 0.7),
            "noisy": drawn(means, 1.3),
            "each class moved": drawn(0.8 * means + 0.5 * own + step),
        }
        found[f"gap {gap}"] = Domains(drawn(means), drawn(means), shifted)
    return found


TUNE = {build.__name__: build for build in (pacs, cifar100, gaussians)}
SCORE = {build.__name__: build for build in (plants, eurosat, cifar10)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument(
        "--encoders", nargs="+", choices=common.ENCODERS, default=[*common.ENCODERS]
    )
    arguments = options.parse_args()
    for build in (TUNE | SCORE).values():
        for each in arguments.encoders:
            build(arguments, each)
