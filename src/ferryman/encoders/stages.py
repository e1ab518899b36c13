"""Read a frozen network at several depths. Early stages keep the textures that late ones drop."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from ferryman.encoders.hf_models import TransformersBackbone

# A submodule's name, or for transformers, which renames those, the number of a hidden state.
Tap: TypeAlias = str | int
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_MOST_STAGES = 4
_BULK = 0.6  # A submodule with this share of all weights is the network proper, not a block of it.


class Staged(nn.Module):
    """The network's output, then each stage's mean and standard deviation over its positions.

    The last stage has too few positions for a deviation, and its mean is left out where that is
    the output.
    """

    def __init__(self, network: nn.Module, taps: list[Tap], last_mean: bool) -> None:
        super().__init__()
        self.network, self.taps, self.last_mean = network, taps, last_mean

    @classmethod
    def around(cls, network: nn.Module, size: int) -> "Staged":
        """`taps` is empty if no stage can be read."""
        noise = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            output, seen = _read(network, _candidates(network), noise)
        taps = _chosen({tap: positions for tap, (positions, _, _) in seen.items()})
        mean = seen[taps[-1]][1] if taps else output
        return cls(
            network, taps, not (mean.shape == output.shape and mean.allclose(output, atol=1e-4))
        )

    def describe(self) -> dict[str, Any]:
        return {"taps": self.taps, "last_mean": self.last_mean}

    def parts(self, images: Tensor) -> list[Tensor]:
        output, seen = _read(self.network, self.taps, images)
        summaries = [each for tap in self.taps for each in seen[tap][1:]]
        return [output, *summaries[: -1 if self.last_mean else -2]]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), dim=1)


def _read(
    network: nn.Module, taps: list[Tap] | None, images: Tensor
) -> tuple[Tensor, dict[Tap, tuple[int, Tensor, Tensor]]]:
    """The output, and in the order of computation each tap's positions, mean and deviation."""
    seen: dict[Tap, tuple[int, Tensor, Tensor]] = {}

    def note(tap: Tap, values: Any) -> None:
        values = values[0] if isinstance(values, tuple) else values
        if (
            isinstance(values, Tensor)
            and values.ndim in (3, 4)
            and values.shape[0] == images.shape[0]
        ):
            seen.pop(tap, None)  # A layer that is used again counts where it is used last.
            seen[tap] = _summary(values)

    if isinstance(network, TransformersBackbone):
        output, states = network.with_hidden_states(images)
        for number in range(1, len(states)) if taps is None else taps:
            note(number, states[int(number)])
        return output, seen
    with ExitStack() as hooks:
        for tap in taps or ():
            layer = network.get_submodule(str(tap))
            hooks.enter_context(
                layer.register_forward_hook(lambda _, __, out, tap=tap: note(tap, out))
            )
        return network(images), seen


def _summary(values: Tensor) -> tuple[int, Tensor, Tensor]:
    if values.ndim == 3:  # Class and register tokens come first, and are not positions.
        tokens = int(values.shape[1])
        values, axes = values[:, tokens - math.isqrt(tokens) ** 2 :], [1]
    else:
        axes = [2, 3] if values.shape[2] == values.shape[3] else [1, 2]
    mean = values.mean(dim=axes, keepdim=True)
    deviation = ((values - mean).square().mean(dim=axes) + 1e-12).sqrt()
    return math.prod(values.shape[axis] for axis in axes), mean.flatten(1), deviation


def _candidates(network: nn.Module) -> list[Tap] | None:
    """Whole blocks, since what is inside one is only a branch."""
    if isinstance(network, TransformersBackbone):
        return None

    def size(module: nn.Module) -> int:
        return sum(weights.numel() for weights in module.parameters())

    def blocks(module: nn.Module, prefix: str) -> Iterator[Tap]:
        for name, child in module.named_children():
            holds_blocks = not isinstance(module, _CONTAINERS) and any(
                isinstance(part, _CONTAINERS) for part in child.children()
            )
            if (
                holds_blocks
                or isinstance(child, _CONTAINERS)
                or size(child) > _BULK * size(network)
            ):
                yield from blocks(child, f"{prefix}{name}.")
            if not isinstance(child, torch.jit.ScriptModule):
                yield prefix + name

    return list(blocks(network, ""))


def _chosen(positions: dict[Tap, int]) -> list[Tap]:
    """The last layer at each resolution, or if there are few, three blocks at even depths."""
    last_at = {count: tap for tap, count in positions.items()}
    rows = defaultdict(list)  # Numbered siblings of one resolution.
    for tap, count in positions.items():
        if str(tap)[-1].isdecimal():
            rows[str(tap).rstrip("0123456789"), count].append(tap)
    blocks = max(rows.values(), key=len, default=[])
    stages = [tap for count, tap in last_at.items() if count > 1]
    if len(stages) < 3 <= len(blocks):
        return [blocks[round(len(blocks) * third / 3) - 1] for third in (1, 2, 3)]
    return stages[-_MOST_STAGES:]
