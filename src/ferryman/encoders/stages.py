"""Read a frozen network at several depths. Early stages keep the textures that late ones drop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from ferryman.encoders.hf_models import TransformersBackbone

# A submodule's name. The transformers library renames those, so there it is the number of a hidden
# state or the name of an output.
Layer: TypeAlias = str | int
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)
_MOST_STAGES = 4
_BULK = 0.6  # A submodule with this fraction of the weights is the whole network, not a block.


class Staged(nn.Module):
    """The network's output, then each stage's mean and standard deviation over its positions.

    The last stage has too few positions for a deviation, and its mean is left out where that is
    the output.
    """

    def __init__(self, network: nn.Module, layers: list[Layer], last_mean: bool) -> None:
        super().__init__()
        self.network, self.layers, self.last_mean = network, layers, last_mean

    @classmethod
    def around(cls, network: nn.Module, size: int) -> "Staged":
        """Find the stages of a network. `layers` is empty if none can be read."""
        noise = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            output, seen = _summaries(network, None, noise)
        layers, blocks = stages_and_blocks({layer: count for layer, (count, _, _) in seen.items()})
        if len(layers) < 3 <= len(blocks):  # A transformer is read at three even depths.
            layers = [blocks[round(len(blocks) * third / 3) - 1] for third in (1, 2, 3)]
        mean = seen[layers[-1]][1] if layers else output
        return cls(
            network, layers, not (mean.shape == output.shape and mean.allclose(output, atol=1e-4))
        )

    def describe(self) -> dict[str, Any]:
        return {"taps": self.layers, "last_mean": self.last_mean}

    def parts(self, images: Tensor) -> list[Tensor]:
        output, seen = _summaries(self.network, self.layers, images)
        summaries = [each for layer in self.layers for each in seen[layer][1:]]
        return [output, *summaries[: -1 if self.last_mean else -2]]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat(self.parts(images), dim=1)


@contextmanager
def recording(
    network: nn.Module,
    layers: Sequence[Layer] | None,
    n_images: int,
    note: Callable[[Layer, Tensor], Any],
) -> Iterator[None]:
    """Call `note` with each layer's feature map or tokens whenever the network runs in this block.

    If `layers` is None, every place that could be a stage is recorded.
    """

    def record(layer: Layer, values: Any) -> None:
        values = values[0] if isinstance(values, tuple) else values
        if isinstance(values, Tensor) and values.ndim in (3, 4) and values.shape[0] == n_images:
            note(layer, values)

    def ask_for_states(_: nn.Module, args: Any, options: dict[str, Any]) -> tuple[Any, Any]:
        return args, options | {"output_hidden_states": True}

    def record_states(_: nn.Module, __: Any, output: Any) -> None:
        states = output.hidden_states or ()
        for layer in range(1, len(states)) if layers is None else layers:
            record(layer, output[layer] if isinstance(layer, str) else states[layer])

    with ExitStack() as hooks:
        if isinstance(network, TransformersBackbone):
            model = network.model
            hooks.enter_context(model.register_forward_pre_hook(ask_for_states, with_kwargs=True))
            hooks.enter_context(model.register_forward_hook(record_states))
        else:
            for layer in _candidates(network) if layers is None else layers:
                module = network.get_submodule(str(layer))
                hooks.enter_context(
                    module.register_forward_hook(lambda _, __, out, layer=layer: record(layer, out))
                )
        yield


def spatial(values: Tensor, height: int, width: int) -> tuple[Tensor, list[int]]:
    """Return the values at the positions of an input of that size, and the axes of the positions.

    Class and register tokens are dropped. A feature map may have its channels first or last.
    """
    if values.ndim == 4:
        return values, [2, 3] if values.shape[2] * width == values.shape[3] * height else [1, 2]
    tokens = int(values.shape[1])
    return values[:, tokens - math.prod(token_grid(tokens, height, width)) :], [1]


def token_grid(tokens: int, height: int, width: int) -> tuple[int, int]:
    """Return the rows and columns of the largest grid of the input's proportions that fits."""
    rows, columns = (side // math.gcd(height, width) for side in (height, width))
    scale = math.isqrt(tokens // (rows * columns))
    return scale * rows, scale * columns


def stages_and_blocks(positions: dict[Layer, int]) -> tuple[list[Layer], list[Layer]]:
    """Return the last layer at each resolution, and the longest run of numbered sibling layers.

    `positions` gives each layer's number of positions, in the order of computation.
    """
    last_at = {count: layer for layer, count in positions.items()}
    siblings = defaultdict(list)
    for layer, count in positions.items():
        if str(layer)[-1].isdecimal():
            siblings[str(layer).rstrip("0123456789"), count].append(layer)
    stages = [layer for count, layer in last_at.items() if count > 1]
    return stages[-_MOST_STAGES:], max(siblings.values(), key=len, default=[])


def _summaries(
    network: nn.Module, layers: list[Layer] | None, images: Tensor
) -> tuple[Tensor, dict[Layer, tuple[int, Tensor, Tensor]]]:
    """Return the output, and each layer's number of positions, mean and standard deviation."""
    seen: dict[Layer, tuple[int, Tensor, Tensor]] = {}

    def note(layer: Layer, values: Tensor) -> None:
        values, axes = spatial(values, int(images.shape[2]), int(images.shape[3]))
        mean = values.mean(dim=axes, keepdim=True)
        deviation = ((values - mean).square().mean(dim=axes) + 1e-12).sqrt()
        seen.pop(layer, None)  # A layer that is used again counts where it is used last.
        seen[layer] = math.prod(values.shape[axis] for axis in axes), mean.flatten(1), deviation

    with recording(network, layers, images.shape[0], note):
        return network(images), seen


def _candidates(network: nn.Module) -> list[Layer]:
    """Return the names of whole blocks, since a layer inside a block is only a branch."""

    def size(module: nn.Module) -> int:
        return sum(weights.numel() for weights in module.parameters())

    def blocks(module: nn.Module, prefix: str) -> Iterator[Layer]:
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
