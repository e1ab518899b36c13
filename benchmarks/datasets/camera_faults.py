"""What a deployed camera might send: real images with faults of growing severity, embedded once.

Run this alone to fill the cache. The monitor was tuned on the feeds of `TUNE`. Those of `SCORE`
were scored once.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

import ferryman
from benchmarks import common
from ferryman.core.embeddings import Embeddings
from ferryman.data.classes import classes_of, on_classes
from ferryman.views.corruptions import corrupt

POOL = 1_000  # The images that streams are drawn from. No classifier or reference sees them.


def _values(change: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda image, level, rng: change(image / 1.0, level, rng).round().clip(0, 255)


def _pillow(change: Callable[..., Image.Image]) -> Callable[..., np.ndarray]:
    return lambda image, level, rng: np.asarray(change(Image.fromarray(image), level))


def _published(name: str) -> Callable[..., np.ndarray]:
    return lambda image, level, rng: corrupt(image, name, level, rng)


def _blurred(image: Image.Image, share: float) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(share * image.width))


def _shrunk(image: Image.Image, factor: float) -> Image.Image:
    return image.resize([round(side * factor) for side in image.size], Image.Resampling.BICUBIC)


_darker = _values(lambda x, gain, rng: x * gain)
_noisier = _values(lambda x, deviation, rng: x + rng.normal(0, deviation, x.shape))
_tinted = _values(lambda x, cast, rng: x * [1 + cast, 1, 1 - cast])
_paler = _pillow(lambda image, kept: ImageEnhance.Color(image).enhance(kept))

# Each fault's right cause, what makes it, and its levels. Without a cause it has no name.
FAULTS: dict[str, tuple[str | None, Callable[..., np.ndarray], tuple[float, ...]]] = {
    "dimmed": ("dark", _darker, (0.85, 0.6, 0.35, 0.15)),
    "brightness": ("bright", _published("brightness"), (1, 3, 5)),
    "overexposed": ("bright", _darker, (1.6, 2.5)),
    "soft": ("blur", _pillow(_blurred), (0.004, 0.008, 0.016, 0.03)),
    "defocus_blur": ("blur", _published("defocus_blur"), (3, 5)),
    "motion_blur": ("blur", _published("motion_blur"), (1, 4)),
    "grain": ("noise", _noisier, (2, 5)),
    "gaussian_noise": ("noise", _published("gaussian_noise"), (1, 4)),
    "shot_noise": ("noise", _published("shot_noise"), (3,)),
    "impulse_noise": ("noise", _published("impulse_noise"), (2,)),
    "contrast": ("contrast", _published("contrast"), (1, 2, 4, 5)),
    "tinted": ("colour", _tinted, (0.06, 0.15, 0.35)),
    "pale": ("colour", _paler, (0.6, 0.0)),
    "shrunk": ("size", _pillow(_shrunk), (0.75, 0.5, 0.3)),
    "jpeg_compression": (None, _published("jpeg_compression"), (1, 4)),
    "fog": (None, _published("fog"), (4,)),
    "snow": (None, _published("snow"), (2,)),
    "upside_down": ("other", lambda image, level, rng: image[::-1], (1,)),
}
CHANGES = [(fault, level) for fault, (_, _, levels) in FAULTS.items() for level in levels]


@dataclass(frozen=True)
class Source:
    file: str
    encoder: str
    image_size: int
    most: int
    classes: tuple[str, ...] = ()
    other_domains: tuple[str, ...] = ()


_THINGS = "apple bicycle castle cloud keyboard lion motorcycle orchid rocket shark tank wardrobe"
_BEASTS = "bear beaver camel cattle chimpanzee elephant fox kangaroo leopard otter tiger wolf"
_STYLES = tuple(f"pacs/{name}" for name in common.PACS_DOMAINS[1:])
TUNE = {
    "things": Source("cifar100/train", "resnet18", 64, 6_000, tuple(_THINGS.split())),
    "plants": Source("plants/lab", "resnet18", 64, 3_780, other_domains=("plants/field",)),
    "beasts": Source("cifar100/train", "dinov2", 70, 4_000, tuple(_BEASTS.split())),
}
SCORE = {
    "cifar10": Source("cifar10/train", "resnet18", 64, 8_000),
    "eurosat": Source("eurosat/train", "resnet18", 64, 4_500),
    "pacs": Source("pacs/photo", "resnet18", 96, 1_670, other_domains=_STYLES),
}


class Feed:
    """The first rows of `plain` are the pool, of which there is a copy for each change."""

    def __init__(self, args: argparse.Namespace, name: str) -> None:
        self.name, self._args, self._source = name, args, (TUNE | SCORE)[name]
        self.pool = min(POOL, self._source.most // 3)
        self.folder = args.work / "feeds" / name
        self.other_domains = self._source.other_domains

    @cached_property
    def plain(self) -> Embeddings:
        found = self._embedded("plain", lambda: self.images)
        return on_classes(found, classes_of(found))

    @cached_property
    def images(self):
        found = self._opened(self._source.file)
        wanted = [found.class_names.index(name) for name in self._source.classes]
        rows = np.flatnonzero(np.isin(found.labels, wanted) | (not wanted))
        return found.take(rows[: self._source.most])

    def changed(self, fault: str, level: float) -> Embeddings:
        names = np.array(self.images.class_names)[self.images.labels[: self.pool]]
        return self._embedded(f"{fault}-{level}", lambda: (self.pixels(fault, level), names))

    def pixels(self, fault: str, level: float) -> np.ndarray:
        change, rng = FAULTS[fault][1], np.random.default_rng(0)
        return np.uint8([change(self.images[row], level, rng) for row in range(self.pool)])

    def domain(self, file: str) -> Embeddings:
        return self._embedded(file.replace("/", "-"), lambda: self.domain_images(file))

    def domain_images(self, file: str):
        return self._opened(file).take(np.arange(self.pool))

    def _opened(self, file: str):
        return ferryman.load_images(self._args.data / f"{file}.parquet")

    def _embedded(self, name: str, images: Callable) -> Embeddings:
        return common.cached_embeddings(
            self.folder / f"{name}.npz",
            images,
            encoder=common.ENCODERS[self._source.encoder],
            image_size=self._source.image_size,
        )


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--feeds", nargs="+", choices=TUNE | SCORE, default=[*TUNE, *SCORE])
    arguments = options.parse_args()
    for feed in (Feed(arguments, name) for name in arguments.feeds):
        sets = [feed.plain, *(feed.changed(*change) for change in CHANGES)]
        sets += map(feed.domain, feed.other_domains)
        print(f"{feed.name}: {sum(map(len, sets)):,} embeddings", flush=True)
