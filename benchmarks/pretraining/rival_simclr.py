"""A rival SimCLR, set up to do the same work as ours.

It is lightly's. Where that is not installed, it is the same operations from torchvision, on PIL
images in a DataLoader as lightly has them, with our loss. `NAME` says which.
"""

import os
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

from ferryman.objectives import SimCLR
from ferryman.training.optimisers import build_optimiser, learning_rate

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Or it would ask its makers' server.
try:
    from lightly.loss import NTXentLoss
    from lightly.transforms import SimCLRTransform

    NAME = "lightly"
except ImportError:
    NAME = "torchvision"

# What makes our views the same operations as lightly's transform, which has no solarisation.
SAME_VIEWS = {"solarise_probability": 0.0}


def transform(size: int) -> Callable:
    blur = 0.5 if size >= 64 else 0.0
    if NAME == "lightly":
        return SimCLRTransform(size, cj_strength=0.5, min_scale=0.2, gaussian_blur=blur)
    view = v2.Compose(
        [
            v2.RandomResizedCrop(size, (0.2, 1)),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.4, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            *([v2.RandomApply([v2.GaussianBlur(13)], blur)] if blur else []),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize([0.5] * 3, [0.25] * 3),
        ]
    )
    return lambda image: [view(image), view(image)]


def loss(temperature: float) -> nn.Module:
    return NTXentLoss(temperature) if NAME == "lightly" else SimCLR(temperature=temperature)


class Decoded(Dataset):
    """Images already in memory, as torchvision's CIFAR has them."""

    def __init__(self, pixels: np.ndarray) -> None:
        self.pixels, self.transform = pixels, transform(pixels.shape[1])

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, row: int):
        return self.transform(Image.fromarray(self.pixels[row])), 0


def endless(dataset: Dataset, batch_size: int, workers: int, device: str = "cpu") -> Iterator:
    loader = DataLoader(
        dataset,
        batch_size,
        shuffle=True,
        num_workers=workers,
        drop_last=True,
        persistent_workers=workers > 0,
        pin_memory=device != "cpu",
    )
    while True:
        yield from (views for views, _ in loader)


def train(network: nn.Module, batches: Iterator, recipe, steps: int, device: str) -> list[float]:
    """Channels last, our optimiser and, on CUDA, bf16. Returns when each step ended."""
    network.to(device, memory_format=torch.channels_last).train()
    optimiser = build_optimiser(network.parameters(), recipe.optimiser)
    criterion, ended = loss(recipe.objective["temperature"]), []
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = learning_rate(recipe.optimiser, (step + 0.5) / steps)
        views = torch.cat([view.to(device, non_blocking=True) for view in next(batches)])
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu"):
            outputs = network(views.contiguous(memory_format=torch.channels_last))
        optimiser.zero_grad()
        criterion(*outputs.float().chunk(2)).backward()
        optimiser.step()
        ended.append(time.perf_counter())
    return ended
