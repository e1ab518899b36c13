"""Choose the images and the views to learn from, and embed them at every stage of the network."""

import math
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_all
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference, Prepared
from ferryman.embedding.store import DiskStore, MemoryStore, job_of
from ferryman.encoders.bands import BandGroups
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.stages import Staged
from ferryman.stats.folds import sample_every_class
from ferryman.views.pipeline import view_of_bands
from ferryman.views.settings import ViewSettings, preset

_VIEWS = 5  # The plain image and four random ones.
_FEWEST_IMAGES = 32
_FEWEST_VIEWED, _VIEWED_SHARE = 500, 1 / 8
MOST_IMAGES, _MOST_WITH_MINUTES, _MOST_LABELS = 10_000, 50_000, 1_000
_ALWAYS = {"blur_probability": 0.0, "solarise_probability": 0.0}
# From above, scale and colour tell classes apart, and the rotations already give variety.
_OVERHEAD = {"crop_area": (0.4, 1.0), "brightness": 0.15, "contrast": 0.15, "saturation": 0.15}
_FEWEST_ROTATED, MOST_ROTATED = 100, 400
_UNORIENTED_BELOW, _ORIENTED_ABOVE = 0.68, 0.75


def view_settings(name: str, size: int) -> ViewSettings:
    return preset(name, size, _ALWAYS | (_OVERHEAD if name == "overhead" else {}))


def choose_views(given: str | None, turn_accuracy: float | None) -> str:
    """The preset that suits the images. One that was given is kept, with a warning if need be."""
    if turn_accuracy is None:
        return given or "natural"
    unoriented = turn_accuracy < _UNORIENTED_BELOW
    evidence = f"A probe tells rotated from unrotated images {turn_accuracy:.0%} of the time"
    if unoriented and given not in (None, "overhead"):
        warn(
            f"{evidence} (guessing gives 50%), so the images seem to have no fixed orientation. "
            "--views overhead may work better."
        )
    if turn_accuracy > _ORIENTED_ABOVE and given == "overhead":
        warn(
            f"{evidence}, so the images seem to have a fixed orientation. "
            "--views natural may work better."
        )
    return given or ("overhead" if unoriented else "natural")


def sample_of(images: ImageSet, timed: bool, seed: int) -> ImageSet:
    """In random order. If time may run out, the labelled images come first."""
    rng, known = np.random.default_rng(seed), np.flatnonzero(images.labels != UNLABELLED)
    order = rng.permutation(len(images))[: _MOST_WITH_MINUTES if timed else MOST_IMAGES]
    first = rng.permutation(known[sample_every_class(images.labels[known], _MOST_LABELS, rng)])
    sample = images.take(np.concatenate([first, order[~np.isin(order, first)]]))
    if len(sample) < len(images):
        warn(f"Refining uses a random sample of {len(sample):,} of the {len(images):,} images.")
    labels = np.where(np.arange(len(sample)) < len(first), sample.labels, UNLABELLED)
    sample = sample.with_labels(labels, sample.class_names)
    return sample if timed else sample.take(rng.permutation(len(sample)))


def count_viewed(n: int) -> int:
    """How many of `n` images are enough to show what the views change."""
    return min(n, max(_FEWEST_VIEWED, round(_VIEWED_SHARE * n)))


def require_enough(images: ImageSet) -> None:
    if len(images) < _FEWEST_IMAGES:
        raise FerrymanError(
            f"{images.name} has {counted(len(images), 'usable image')}, which is too few to learn "
            f"from. Pass at least {_FEWEST_IMAGES}, and preferably 1,000 or more, or use the "
            "encoder without refining it."
        )


class StageReader:
    """Embeds images with `encoder`, which is `base` with the outputs of its inner stages added."""

    def __init__(self, base: Encoder, settings: Settings, channels: int = 3) -> None:
        self._settings, self._size = settings, base.preprocessing.image_size
        staged = Staged.around(base.backbone, self._size)
        if not staged.layers:
            warn(
                f"No stage inside {base.name} can be read, so only its final output is refined, "
                "which helps less. If possible, pass the network itself instead of an exported "
                "graph."
            )
        with torch.no_grad():
            self.widths = [p.shape[1] for p in staged.parts(torch.zeros(1, 3, *[self._size] * 2))]
        architecture = base.architecture | {"stages": staged.describe()}
        self.encoder = Encoder(staged, sum(self.widths), base.preprocessing, architecture, {})
        if channels > 3:
            self.encoder.set_bands(
                bands := BandGroups.around(channels, sum(self.widths), self.widths[0])
            )
            self.widths = bands.part_widths(self.widths)

    @cached_property
    def plain(self) -> Inference:
        return Inference(EncoderNetwork(self.encoder), self._settings)

    def turn_accuracy(self, images: ImageSet, plain: np.ndarray | None = None) -> float | None:
        """How often a probe tells rotated images from upright ones. None if they are too few.

        The probe sees only the network's own output. Early stages would notice the direction of the
        sun or a sensor's stripes, which say nothing about the classes. `plain` are the images'
        embeddings, if they are known.
        """
        if (n := min(len(images), MOST_ROTATED)) < _FEWEST_ROTATED:
            return None
        width, is_rotated = self.widths[0], np.arange(n) % 2
        own = np.zeros((n, width)) if plain is None else plain[:n, :width].astype(float)
        rows = np.flatnonzero(is_rotated | (plain is None))
        turns = rows % 4 * is_rotated[rows]
        pixels = map(np.rot90, self._pixels(images.take(rows)), turns)
        own[rows] = self._embedded(pixels, len(rows), "Choosing views")[:, :width]
        return float(cross_val_score(RidgeClassifier(width), scale(own), is_rotated).mean())

    def one_view(self, images: ImageSet, name: str) -> np.ndarray:
        """The embedding of a random view of each image."""
        settings, rng = view_settings(name, self._size), np.random.default_rng(self._settings.seed)
        batches = map(torch.from_numpy, self.plain.batched(self._pixels(images)))
        views = (255 * view_of_bands(batch, settings, rng) for batch in batches)
        as_bytes = (each.round().clamp(0, 255).byte().permute(0, 2, 3, 1) for each in views)
        pixels = (image for batch in as_bytes for image in batch.numpy())
        return self._embedded(pixels, len(images), "Embedding views")

    def _pixels(self, images: ImageSet) -> Iterable[np.ndarray]:
        return (pixels for pixels, _ in map_all(images, self.plain.network.resize))

    def _embedded(self, images: Iterable[np.ndarray], n: int, title: str) -> np.ndarray:
        return MemoryStore(n).filled(self.plain.outputs(images, n, title=title))["embeddings"]

    def views(
        self, prepared: Prepared, name: str, folder: Path, deadline: float = math.inf
    ) -> np.ndarray:
        """(N, V, width) on disk, for as many images as time allows. A later call resumes."""
        settings, images = view_settings(name, self._size), prepared.images
        inference = Inference(self.plain.network, self._settings, views=settings)
        job = job_of(prepared.fingerprint, self.plain.meta, self._settings.seed, name, *images.ids)
        store = DiskStore(len(images), folder, job)
        needed = max(_FEWEST_IMAGES, int((images.labels != UNLABELLED).sum()))
        try:
            for batch in inference.batches(prepared, _VIEWS, store.done):
                store.add({"views": self._finite(batch["views"])})
                if time.monotonic() > deadline and needed <= store.done < len(images):
                    warn(
                        f"There was time for only {store.done:,} of the {len(images):,} images. "
                        "Raise --minutes to use more."
                    )
                    break
        finally:
            store.save()
        return store.arrays["views"][: store.done]

    def some_views(
        self, prepared: Prepared, name: str, folder: Path
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The views of the first images and, if there are more, the embeddings of all."""
        images, viewed = prepared.images, count_viewed(len(prepared.images))
        views = self.views(prepared.first(viewed), name, folder)
        if viewed == len(images):
            return views, None
        job = job_of(prepared.fingerprint, self.plain.meta, *images.ids)
        store = DiskStore(len(images), folder / "plain", job)
        if not store.done:
            store.add({"embeddings": views[:, 0]})
        batches = self.plain.batches(prepared, start=store.done)
        found = store.filled({"embeddings": self._finite(each["embeddings"])} for each in batches)
        return views, np.array(found["embeddings"])

    def _finite(self, embeddings: np.ndarray) -> np.ndarray:
        if not np.isfinite(embeddings).all():
            raise FerrymanError(f"{self.encoder.name} returns NaN or infinity. Check its weights.")
        return embeddings
