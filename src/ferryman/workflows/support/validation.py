"""The k-NN accuracy that `pretrain --validate` follows."""

from collections.abc import Callable

import numpy as np
import torch

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.sampling import sample_rows
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import CentreCrop
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.inference import Embedder
from ferryman.stats.neighbours import nearest, vote_shares
from ferryman.stats.vectors import normalised
from ferryman.training.checkpoints import Checkpoint
from ferryman.workflows.support.inputs import Input

_MOST_IMAGES = 5_000
_NEIGHBOURS = 5


def knn_validator(
    source: Input, start: Checkpoint, skip: bool, warnings: list[str]
) -> Callable[[Encoder], float]:
    """Scores an encoder: each labelled image is classified by its nearest other ones."""
    images = source.open_images(warnings)
    rows = np.flatnonzero(images.labels != UNLABELLED)
    if len(rows) <= _NEIGHBOURS:
        raise FerrymanError(
            f"--validate {images.name} has {len(rows)} labelled images. Pass more than "
            f"{_NEIGHBOURS}, for example in class folders."
        )
    images = images.take(rows[sample_rows(len(rows), _MOST_IMAGES, seed=0)])
    pixels = load_pixels(images, CentreCrop(Preprocessing(**start.encoder["preprocessing"])), skip)
    warnings += pixels.images.warnings
    labels = pixels.images.labels

    def accuracy(encoder: Encoder) -> float:
        embed = Embedder(encoder, "backbone", next(encoder.parameters()).device)
        batches = np.array_split(pixels.array, -(-len(labels) // embed.batch_size))
        tensors = (
            torch.tensor(batch, device=embed.device).permute(0, 3, 1, 2) for batch in batches
        )
        points = normalised(np.concatenate([embed(batch)["embeddings"] for batch in tensors]))
        _, found = nearest(points, points, _NEIGHBOURS, skip_own=True)
        return float((vote_shares(labels[found], labels.max() + 1).argmax(axis=1) == labels).mean())

    return accuracy
