"""Choose the images and the views to learn from, and embed them at every stage of the network."""

import time
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED
from ferryman.core.settings import Settings
from ferryman.core.warnings import collecting, warn
from ferryman.data.images import ImageSet
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference, Prepared
from ferryman.embedding.store import DiskStore, job_of
from ferryman.encoders.bands import BandGroups
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.stages import Staged
from ferryman.stats.folds import sample_every_class
from ferryman.training.refining import orientation
from ferryman.views.settings import ViewSettings, preset

VIEWS = 5  # The plain image and four random ones.
FEWEST_IMAGES = 32
_MOST_IMAGES, _MOST_WITH_MINUTES, _MOST_LABELS = 10_000, 50_000, 1_000
_ALWAYS = {"blur_probability": 0.0, "solarise_probability": 0.0}
# From above, scale and colour tell classes apart, and the turns already give variety.
_OVERHEAD = {"crop_area": (0.4, 1.0), "brightness": 0.15, "contrast": 0.15, "saturation": 0.15}


def view_settings(name: str, size: int) -> ViewSettings:
    return preset(name, size, _ALWAYS | (_OVERHEAD if name == "overhead" else {}))


def sample_of(images: ImageSet, timed: bool, seed: int) -> ImageSet:
    """The labelled images first, then others in random order, so that time may run out anywhere."""
    rng, known = np.random.default_rng(seed), np.flatnonzero(images.labels != UNLABELLED)
    order = rng.permutation(len(images))[: _MOST_WITH_MINUTES if timed else _MOST_IMAGES]
    first = rng.permutation(known[sample_every_class(images.labels[known], _MOST_LABELS, rng)])
    sample = images.take(np.concatenate([first, order[~np.isin(order, first)]]))
    if len(sample) < len(images):
        warn(f"A random {len(sample):,} of the {len(images):,} images are learnt from.")
    labels = np.where(np.arange(len(sample)) < len(first), sample.labels, UNLABELLED)
    return sample.with_labels(labels, sample.class_names)


def require_enough(images: ImageSet) -> None:
    if len(images) < FEWEST_IMAGES:
        raise FerrymanError(
            f"{images.name} has {len(images)} usable images, which is too few to learn from. Pass "
            f"at least {FEWEST_IMAGES}, and better a thousand, or use the encoder as it is."
        )


class StageReader:
    """`encoder` is `base` with its stages laid open."""

    def __init__(self, base: Encoder, settings: Settings, channels: int = 3) -> None:
        self._settings, self._size = settings, base.preprocessing.image_size
        staged = Staged.around(base.backbone, self._size)
        if not staged.taps:
            warn(
                f"No stage inside {base.name} can be read, so only its output is refined, which "
                "gains less. Where you can, pass the network itself and not an exported graph."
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

    def turn_accuracy(self, images: ImageSet) -> float | None:
        some = images.take(np.arange(min(len(images), orientation.MOST_IMAGES)))
        with collecting():  # Unreadable images are reported for the whole sample.
            return orientation.turn_accuracy(self.plain, self.plain.prepare(some), self.widths[0])

    def views(self, prepared: Prepared, name: str, folder: Path, deadline: float) -> np.ndarray:
        """(N, V, width) on disk, for as many images as time allows. It goes on if repeated."""
        settings, images = view_settings(name, self._size), prepared.images
        inference = Inference(self.plain.network, self._settings, views=settings)
        job = job_of(prepared.fingerprint, self.plain.meta, self._settings.seed, name, *images.ids)
        store = DiskStore(len(images), folder, job)
        needed = max(FEWEST_IMAGES, int((images.labels != UNLABELLED).sum()))
        try:
            for batch in inference.batches(prepared, VIEWS, store.done):
                if not np.isfinite(batch["views"]).all():
                    raise FerrymanError(
                        f"{self.encoder.name} gives NaN or infinity. Check its weights."
                    )
                store.add({"views": batch["views"]})
                if time.monotonic() > deadline and needed <= store.done < len(images):
                    warn(f"There was time for {store.done:,} of {len(images):,} images.")
                    break
        finally:
            store.save()
        return store.arrays["views"][: store.done]
