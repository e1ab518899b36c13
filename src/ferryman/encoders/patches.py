"""Grids of patch vectors from inside a network, and their place in the network's input."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.core.errors import FerrymanError, counted
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hf_models import TransformersBackbone
from ferryman.encoders.programs import Program
from ferryman.encoders.stages import (
    Layer,
    Staged,
    recording,
    spatial,
    stages_and_blocks,
    token_grid,
)

_FEWEST_TOKENS_PER_SIDE = 4  # With fewer, register tokens could be mistaken for a row of patches.


@dataclass(frozen=True)
class Level:
    """A feature map. Its cell i spans `stride` pixels of the input from `offset + i * stride`."""

    layer: Layer
    stride: int
    offset: float


@dataclass(frozen=True)
class Levels:
    """The feature maps of a network. A plain transformer has `blocks`, and any other `stages`."""

    name: str
    stages: list[Level]
    blocks: list[Level]
    last: Level

    @classmethod
    def of(cls, encoder: Encoder) -> "Levels":
        """Find them by running the network once."""
        network, size = _network_of(encoder), encoder.preprocessing.image_size
        if any(isinstance(part, Program) for part in network.modules()):
            raise no_patches(encoder.name)
        sides: dict[Layer, int] = {}
        tokens = set()

        def note(layer: Layer, values: Tensor) -> None:
            sides.pop(layer, None)  # A layer that is used again counts where it is used last.
            sides[layer] = _as_map(values, size, size).shape[2]
            tokens.update([layer] * (values.ndim == 3))

        blank = encoder.mean.new_zeros(2, 3, size, size)
        with torch.no_grad(), recording(network, None, 2, note), _strides(network) as strided:
            network(blank)
        stages, blocks = stages_and_blocks(sides)
        if not stages:
            raise no_patches(encoder.name)

        def level(layer: Layer) -> Level:
            return Level(layer, *_geometry(sides[layer], size, strided))

        last = level(stages[-1])
        if isinstance(network, TransformersBackbone):  # Hidden states may lack the final norm.
            last = Level("last_hidden_state", last.stride, last.offset)
        if stages[-1] in tokens and len(stages) < 3 and blocks:
            return cls(encoder.name, [], [*map(level, blocks)], last)
        return cls(encoder.name, [*map(level, stages)], [], last)

    def chosen(self, stages: Sequence[int], blocks: Sequence[int]) -> list[Level]:
        """Return the stages or the blocks with these numbers, or without any the last map."""
        if not (len(stages) or len(blocks)):
            return [self.last]
        kind, numbers, levels = (
            ("block", blocks, self.blocks) if self.blocks else ("stage", stages, self.stages)
        )
        if not len(numbers) or not all(1 <= abs(number) <= len(levels) for number in numbers):
            raise FerrymanError(
                f"{self.name} has {counted(len(levels), kind)}. Choose {kind}s from 1 to "
                f"{len(levels)}, or count back from -1."
            )
        return [levels[number - (number > 0)] for number in numbers]

    def for_defects(self) -> list[Level]:
        """Those that show a defect best. The last ones describe the whole object instead."""
        if self.blocks:
            return [self.blocks[round(0.75 * len(self.blocks)) - 1]]
        return self.stages[-3:-1] or self.stages

    def for_maps(self) -> list[Level]:
        """From texture to meaning. A small network may repeat one."""
        if not self.blocks:
            return [self.stages[max(-len(self.stages), number)] for number in (-3, -2, -1)]
        inner = (self.blocks[round(depth * len(self.blocks)) - 1] for depth in (0.5, 0.75))
        return [*inner, self.last]

    def fitting_side(self, side: int) -> int:
        """Return the smallest side of an input, from `side` up, that every stride divides."""
        least = _FEWEST_TOKENS_PER_SIDE if self.blocks else 1
        return max(least, math.ceil(side / self.last.stride)) * self.last.stride

    def grid(self, chosen: list[Level], maps: dict[Layer, Tensor]) -> Tensor:
        """Return the mean of blocks, or stages side by side on the finest one's grid."""
        if self.blocks:
            return torch.stack([maps[level.layer] for level in chosen]).mean(dim=0)
        fine = finest(chosen)
        shape = maps[fine.layer].shape[2:]
        return torch.cat(
            [_resampled(maps[each.layer], each, fine, shape) for each in chosen], dim=1
        )


def side_by_side(chosen: list[Level], maps: dict[Layer, Tensor], size: Sequence[int]) -> Tensor:
    """Each map with unit vectors, on the finest grid that divides an input of this size evenly."""
    even = replace(finest(chosen), offset=0)
    shape = [side // even.stride for side in size]
    units = (functional.normalize(maps[each.layer], dim=1) for each in chosen)
    return torch.cat(
        [_resampled(*pair, even, shape) for pair in zip(units, chosen, strict=True)], 1
    )


def finest(levels: list[Level]) -> Level:
    return min(levels, key=lambda level: level.stride)


def no_patches(name: str) -> FerrymanError:
    return FerrymanError(
        f"{name} cannot give patch features, because its inner layers cannot be read. Use a run, "
        "timm:NAME or hf:NAME as the encoder."
    )


@contextmanager
def recorded_maps(
    encoder: Encoder, levels: list[Level], shape: Sequence[int]
) -> Iterator[dict[Layer, Tensor]]:
    """Collect the maps (N, C, rows, columns) of a batch (N, H, W) that is embedded in the block.

    The maps of an image's band groups are joined as their vectors are.
    """
    (n, height, width), maps = shape, dict[Layer, Tensor]()
    network, note = _ready_for(encoder, height, width), partial(_note, encoder, maps, height, width)
    layers = [*dict.fromkeys(level.layer for level in levels)]
    with recording(network, layers, n * (encoder.bands.groups if encoder.bands else 1), note):
        yield maps


class _DeepEnoughError(Exception):
    """Ends a pass through a network."""


def grid_only(encoder: Encoder, levels: Levels, chosen: list[Level], images: Tensor) -> Tensor:
    """Return the grids (N, rows, columns, C) of a batch, without running the later layers."""
    (height, width), maps = map(int, images.shape[2:]), dict[Layer, Tensor]()
    network, deepest = _ready_for(encoder, height, width), chosen[-1]

    def note(level: Level, _: nn.Module, __: Any, values: Any) -> None:
        values = values[0] if isinstance(values, tuple) else values
        _note(encoder, maps, height, width, level.layer, values)
        # A layer may be used at several depths. An export drops the unused layers by itself.
        is_last = level is deepest and maps[level.layer].shape[2] == height // level.stride
        if is_last and not torch.compiler.is_compiling():
            raise _DeepEnoughError

    with ExitStack() as hooks, suppress(_DeepEnoughError):
        modules = _modules_of(network, levels, chosen)
        for level, module in zip(chosen, modules, strict=False):
            hooks.enter_context(module.register_forward_hook(partial(note, level)))
        if not modules:
            maps = hooks.enter_context(
                recorded_maps(encoder, chosen, (images.shape[0], height, width))
            )
        encoder(images)
    return levels.grid(chosen, maps).permute(0, 2, 3, 1)


def _modules_of(network: nn.Module, levels: Levels, chosen: list[Level]) -> list[nn.Module]:
    """Those whose outputs are the chosen maps, or none if they cannot be told."""
    if not isinstance(network, TransformersBackbone):
        return [network.get_submodule(str(level.layer)) for level in chosen]
    lists = [each for each in network.modules() if isinstance(each, nn.ModuleList)]
    if len(lists) == 1 and len(lists[0]) == len(levels.blocks):
        return [lists[0][levels.blocks.index(level)] for level in chosen]
    return []


def _ready_for(encoder: Encoder, height: int, width: int) -> nn.Module:
    network = _network_of(encoder)
    if (height, width) != (encoder.preprocessing.image_size,) * 2:
        _allow_any_size(network)
    return network


def _note(
    encoder: Encoder,
    maps: dict[Layer, Tensor],
    height: int,
    width: int,
    layer: Layer,
    values: Tensor,
) -> None:
    values, bands = _as_map(values, height, width), encoder.bands
    maps[layer] = values if bands is None else bands.by_slot(values).flatten(1, 2)


def _network_of(encoder: Encoder) -> nn.Module:
    return encoder.backbone.network if isinstance(encoder.backbone, Staged) else encoder.backbone


def _as_map(values: Tensor, height: int, width: int) -> Tensor:
    values, axes = spatial(values, height, width)
    if values.ndim == 3:
        values = values.unflatten(1, token_grid(values.shape[1], height, width))
    return values if axes == [2, 3] else values.permute(0, 3, 1, 2)


def _allow_any_size(network: Any) -> None:
    """Make a timm transformer interpolate its position embeddings, as `dynamic_img_size` does."""
    if getattr(network, "dynamic_img_size", None) is False:
        from timm.layers import Format

        network.dynamic_img_size, layer = True, network.patch_embed
        layer.strict_img_size, layer.flatten, layer.output_fmt = False, False, Format.NHWC


@contextmanager
def _strides(network: nn.Module) -> Iterator[list[tuple[int, int, float]]]:
    """Collect each strided layer's output side, its stride, and its shift in output cells.

    A padded 3 × 3 convolution with stride 2, for one, is centred on the first of its two pixels.
    """
    found: list[tuple[int, int, float]] = []

    def note(layer: Any, _: Any, output: Tensor) -> None:
        kernel, stride, padding = (
            each[-1] if isinstance(each, tuple) else each
            for each in (layer.kernel_size, layer.stride, layer.padding)
        )
        if stride > 1 and isinstance(padding, int):
            before = padding or max(0, kernel - stride) // 2  # Some pad as TensorFlow does.
            found.append((output.shape[-1], stride, ((kernel - stride) / 2 - before) / stride))

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d):
                hooks.enter_context(layer.register_forward_hook(note))
        yield found


def _geometry(side: int, size: int, strided: list[tuple[int, int, float]]) -> tuple[int, float]:
    """Return the stride and the offset of a map with `side` cells for an input of `size` pixels."""
    first = strided[0][1] if strided else 1  # A transformer's patch size, such as 14.

    def stride_at(cells: int) -> int:
        return round(first * 2 ** round(math.log2(size / cells / first)))

    # Several branches may reach one resolution, and the one that shifts most decides.
    shifts = {cells: shift for cells, _, shift in sorted(strided, key=lambda each: abs(each[2]))}
    offset = sum(shift * stride_at(cells) for cells, shift in shifts.items() if cells >= side)
    return stride_at(side), offset


def _resampled(values: Tensor, level: Level, onto: Level, shape: Sequence[int]) -> Tensor:
    """Interpolate a map at the centres of the cells of another level."""
    if (level.stride, level.offset) == (onto.stride, onto.offset):
        return values
    y, x = (
        (onto.offset - level.offset + (torch.arange(n) + 0.5) * onto.stride) / (own * level.stride)
        for n, own in zip(shape, values.shape[2:], strict=True)
    )
    places = 2 * torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).to(values) - 1
    places = places.expand(values.shape[0], -1, -1, -1)
    return functional.grid_sample(values, places, padding_mode="border", align_corners=False)
