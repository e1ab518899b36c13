"""An optimiser numbers its parameters in order, and a newer transformers may reorder them."""

from collections import defaultdict, deque
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.warnings import warn
from ferryman.encoders.encoder import digest_of


def digests(weights: dict[str, Tensor]) -> list[str]:
    return [digest_of(values).hex()[:16] for values in weights.values()]


def renumbered(
    state: dict[str, Any], encoder: nn.Module, optimiser: torch.optim.Optimizer
) -> dict[int, Any]:
    """The stored moments under today's numbers. Each parameter is recognised by its values."""
    moments, weights = state["optimiser"], encoder.state_dict(keep_vars=True)
    then, now = state.get("order") or digests(state["encoder"]), digests(weights)
    if not moments or then == now:
        return moments
    places: dict[str, deque[int]] = defaultdict(deque)
    for place, digest in enumerate(then):
        places[digest].append(place)
    found = {
        id(values): places[digest].popleft()
        for values, digest in zip(weights.values(), now, strict=True)
        if places[digest]
    }
    if any(id(each) not in found for each in encoder.parameters()):
        warn("transformers now arranges this network otherwise, so the optimiser starts afresh.")
        return {}
    order: list[int] = []
    for group in optimiser.param_groups:
        earlier = [found.get(id(each), len(then)) for each in group["params"]]
        order += [len(order) + i for i in sorted(range(len(earlier)), key=earlier.__getitem__)]
    return {number: moments[old] for old, number in enumerate(order) if old in moments}
