"""Build a recipe's optimiser, and give its rate at each point of a run."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ferryman.training.lars import Lars
from ferryman.training.muon import Muon
from ferryman.training.recipe import Optimiser


def build_optimiser(weights: Iterable[Tensor], settings: Optimiser) -> torch.optim.Optimizer:
    parameters = [p for p in weights if p.requires_grad]
    if settings.name == "muon":
        return Muon(parameters, settings.lr, settings.betas, settings.weight_decay)
    groups: list[dict[str, Any]] = [{"params": parameters, "weight_decay": settings.weight_decay}]
    if settings.name in ("adamw", "lars"):  # These leave biases and normalisation alone.
        groups[0]["params"] = [p for p in parameters if p.ndim > 1]
        groups.append({"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0})
    fused = parameters[0].device.type in ("cpu", "cuda")
    if settings.name == "lars":
        return Lars(groups, settings.lr, settings.momentum, settings.trust, fused)
    if settings.name == "sgd":
        return torch.optim.SGD(groups, settings.lr, settings.momentum, fused=fused)
    adam = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
    return adam(groups, settings.lr, tuple(settings.betas), fused=fused)  # type: ignore[arg-type]


def learning_rate(settings: Optimiser, done: float) -> float:
    """Linear warm-up, then decay. `done` is the share of the run that lies behind."""
    warmup = settings.warmup_share
    if done < warmup:
        return settings.lr * done / warmup
    if settings.decay == "none":
        return settings.lr
    decayed = min(1, (done - warmup) / (1 - warmup))
    if settings.decay == "linear":
        return settings.lr * (1 - decayed)
    return settings.lr * (1 + math.cos(math.pi * decayed)) / 2
