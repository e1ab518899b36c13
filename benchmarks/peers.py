"""lightly's SimCLR, set up to do the same work as ours."""

import os
import time
from collections.abc import Iterator

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset

os.environ["LIGHTLY_DID_VERSION_CHECK"] = "True"  # Or it would ask its makers' server.
from lightly.loss import NTXentLoss
from lightly.transforms import SimCLRTransform

from ferryman.training.optimisers import build_optimiser, learning_rate

# What makes our views the same operations as lightly's transform, which has no solarisation.
SAME_VIEWS = {"solarise_probability": 0.0}


def transform(size: int) -> SimCLRTransform:
    blur = 0.5 if size >= 64 else 0.0
    return SimCLRTransform(size, cj_strength=0.5, min_scale=0.2, gaussian_blur=blur)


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
    optimiser = build_optimiser(network, recipe.optimiser)
    criterion, ended = NTXentLoss(recipe.objective["temperature"]), []
    for step in range(steps):
        for group in optimiser.param_groups:
            group["lr"] = learning_rate(recipe.optimiser, (step + 0.5) / steps)
        views = torch.cat([view.to(device, non_blocking=True) for view in next(batches)])
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=device != "cpu"):
            outputs = network(views.contiguous(memory_format=torch.channels_last))
        loss = criterion(*outputs.float().chunk(2))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        ended.append(time.perf_counter())
    return ended
