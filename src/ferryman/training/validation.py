"""The k-NN accuracy that `pretrain --validate` follows."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.progress import silenced
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference, Prepared
from ferryman.encoders.encoder import Encoder
from ferryman.stats.neighbours import nearest, vote_shares
from ferryman.stats.vectors import normalised
from ferryman.training.checkpoints import Checkpoint

_MOST_IMAGES = 5_000
_NEIGHBOURS = 5


def knn_validator(
    images: ImageSet, start: Checkpoint, settings: Settings
) -> Callable[[Encoder], float]:
    """Scores an encoder: each labelled image is classified by its nearest other ones."""
    rows = np.flatnonzero(images.labels != UNLABELLED)
    if len(rows) <= _NEIGHBOURS:
        raise FerrymanError(
            f"--validate {images.name} has {len(rows)} labelled images. Pass more than "
            f"{_NEIGHBOURS}, for example in class folders."
        )
    images = images.take(rows[sample_rows(len(rows), _MOST_IMAGES, seed=0)])
    resize = NetworkInput(Preprocessing.from_dict(start.encoder["preprocessing"]))
    pixels = load_pixels(images, resize, settings.skip_unreadable)
    warn(*pixels.images.warnings)
    prepared, labels = Prepared(pixels.images, pixels.array, None), pixels.images.labels

    def accuracy(encoder: Encoder) -> float:
        there = replace(settings, device=str(encoder.mean.device))
        if (channels := images._composite.channels) > 3:
            encoder = copy.deepcopy(encoder)
            encoder.set_channels(channels)
        with silenced():
            arrays = Inference(EncoderNetwork(encoder), there).collect(prepared)
        points = normalised(arrays["embeddings"])
        _, found = nearest(points, points, _NEIGHBOURS, skip_own=True)
        return float((vote_shares(labels[found], labels.max() + 1).argmax(axis=1) == labels).mean())

    return accuracy
