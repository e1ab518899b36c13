"""Fit a refiner to embedded views, without labels: whitening first, and then a head."""

import numpy as np
import torch

from ferryman.encoders.refiner import Refiner
from ferryman.stats.vectors import row_blocks
from ferryman.training.refining.head import HeadSettings, train_head
from ferryman.training.refining.whitening import fit_whitening

_OWN_WEIGHTS, _IMAGES_FOR_EQUAL_WEIGHT = (0.3, 2.5), 450


def learn_refiner(
    views: np.ndarray, widths: list[int], head: HeadSettings | None, seed: int
) -> tuple[Refiner, list[dict[str, float]]]:
    """The refiner and its head's log. `widths` lists the network's output, then its stages."""
    return with_head(*fit_whitening(views, widths), views, widths[0], head, seed)


def with_head(
    centre: np.ndarray,
    axes: np.ndarray,
    views: np.ndarray,
    own_width: int,
    head: HeadSettings | None,
    seed: int,
) -> tuple[Refiner, list[dict[str, float]]]:
    """The refiner for a fitted whitening, and the log of its head, which is trained if given."""
    n, count, width = views.shape
    # The fewer the images, the more of the network's own output is kept.
    own_weight = float(np.clip((_IMAGES_FOR_EQUAL_WEIGHT / n) ** 0.5, *_OWN_WEIGHTS))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [axes.shape[1], head.hidden, head.dim] if head else None
        refiner = Refiner(
            list(axes.shape), own_width, own_weight, layers, head.weight if head else 0
        )
        refiner.centre, refiner.axes = torch.from_numpy(centre), torch.from_numpy(axes)
        if head is None:
            return refiner.eval(), []
        blocks = (torch.tensor(views[block]) for block in row_blocks(n, count * width))
        whitened = torch.cat([refiner.whitened(block) for block in blocks])
        return refiner, train_head(refiner, whitened, head.objective(head.dim))


@torch.no_grad()
def refined(refiner: Refiner, stages: np.ndarray) -> np.ndarray:
    """The refined embeddings for the (N, width) outputs of the network and its stages."""
    blocks = row_blocks(*stages.shape)
    return np.concatenate([refiner(torch.tensor(stages[block])).numpy() for block in blocks])
