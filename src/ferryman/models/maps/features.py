"""What a map is made from: a network's coarse patches, and the local colour on a finer grid.

Both grids divide the scene evenly. A value never depends on the region that it was computed in,
so regions meet without seams.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ferryman.classifiers.pixels import PixelSpace
from ferryman.data.scenes.scene import Box, Scene
from ferryman.embedding.scene_windows import PatchGrids, WindowNetwork
from ferryman.stats.vectors import Affine

CELL = 4  # A fine cell's side, in the network's pixels.
_MEANS, _DEVIATIONS = (5, 15), (3, 7, 15)  # Over squares of so many fine cells.
_STEPS = (1, 2, 4)  # Of the smoothing passes.
_EDGE = 0.5  # A difference in colour that halts smoothing, as a fraction of the usual contrast.
_SHIFTS = [*product((-1, 0, 1), repeat=2)]


@dataclass(frozen=True)
class Grid:
    """Some cells of a grid that has `counts` across and down a scene of this `size`."""

    size: tuple[int, int]
    counts: tuple[int, int]
    columns: slice
    rows: slice

    @classmethod
    def covering(
        cls, size: tuple[int, int], counts: tuple[int, int], box: Box, margin: int
    ) -> "Grid":
        def cells(axis: int) -> slice:
            start, end = (box[each] * counts[axis] / size[axis] for each in (axis, axis + 2))
            return slice(
                max(0, math.floor(start) - margin), min(counts[axis], math.ceil(end) + margin)
            )

        return cls(size, counts, cells(0), cells(1))

    @property
    def box(self) -> Box:
        (x, y), columns, rows = np.divide(self.size, self.counts), self.columns, self.rows
        return columns.start * x, rows.start * y, columns.stop * x, rows.stop * y

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def within(self, outer: "Grid") -> tuple[slice, slice]:
        (rows, columns), top, left = (
            self.shape,
            *(
                own.start - other.start
                for own, other in ((self.rows, outer.rows), (self.columns, outer.columns))
            ),
        )
        return slice(top, top + rows), slice(left, left + columns)


def sampled(values: Tensor, covered: Box, places: Tensor) -> Tensor:
    """Interpolate (C, H, W), which covers a box, at places (..., 2). The result is (C, ...)."""
    start, end = torch.tensor(covered, dtype=torch.float64).view(2, 2)
    grid = (2 * (places - start) / (end - start) - 1).float().view(1, 1, -1, 2)
    found = functional.grid_sample(
        values[None].float(), grid, padding_mode="border", align_corners=False
    )
    return found.view(len(values), *places.shape[:-1])


def centres(box: Box, size: tuple[int, int]) -> Tensor:
    """Of the pixels of a picture of `box` with this width and height: (H, W, 2)."""
    x, y = (
        box[axis] + (torch.arange(n, dtype=torch.float64) + 0.5) * (box[axis + 2] - box[axis]) / n
        for axis, n in enumerate(size)
    )
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)


class SceneFeatures:
    """One scene, as a network sees it when it is enlarged by `zoom`."""

    def __init__(self, grids: PatchGrids, scene: Scene, zoom: float) -> None:
        self.grids, self.scene, self.zoom = grids, scene, zoom
        self.axes = grids.network.axes(scene, zoom)
        across, down = (max(1, round(side * zoom / CELL)) for side in scene.size)
        self._fine = across, down

    def windows_of(self, places: np.ndarray) -> np.ndarray:
        """The column and the row of the window in which each place is most central."""
        return np.column_stack([axis.nearest(places[:, n]) for n, axis in enumerate(self.axes)])

    def at(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For places of one window: the patches, the colour statistics, and which have data."""
        column, row = self.windows_of(places[:1])[0]
        (left, right), (top, bottom) = self.axes[0].span(column), self.axes[1].span(row)
        patches = self.grids.window(self.scene, self.axes, column, row).permute(2, 0, 1)
        grid = Grid.covering(self.scene.size, self._fine, (*places.min(0), *places.max(0)), 1)
        (statistics, known), wanted = self._statistics(grid), torch.tensor(places)
        return (
            sampled(patches, (left, top, right, bottom), wanted).T.numpy(),
            sampled(statistics, grid.box, wanted).T.numpy(),
            sampled(known[None], grid.box, wanted)[0].numpy() > 0.5,
        )

    def region(self, box: Box, space: PixelSpace) -> "Region":
        size, counts = self.scene.size, (self.axes[0].cells, self.axes[1].cells)
        fine = Grid.covering(size, self._fine, box, sum(_STEPS) + 1)
        coarse = Grid.covering(size, counts, fine.box, 1)
        statistics, known = self._statistics(fine)
        patches = self.grids.blended(self.scene, self.axes, coarse.columns, coarse.rows)
        colours = space.colours(statistics.flatten(1).T.numpy())
        guide = statistics[: self.grids.network.extractor.composite.channels]
        kernels = _edge_kernels(guide / float(_EDGE * space.contrast[0]), known)
        return Region(box, fine, coarse, patches, torch.from_numpy(colours), kernels)

    def _statistics(self, grid: Grid) -> tuple[Tensor, Tensor]:
        """Each cell's colour, then the means and the logarithms of the deviations around it."""
        outer = Grid.covering(grid.size, grid.counts, grid.box, max(_DEVIATIONS) // 2)
        window = self.scene.read(outer.box, (2 * outer.shape[1], 2 * outer.shape[0]))
        pixels = torch.from_numpy(window.pixels).permute(2, 0, 1) / 255
        known = functional.avg_pool2d(torch.tensor(window.known)[None].float(), 2)
        moments = functional.avg_pool2d(torch.cat([pixels, pixels.square()]), 2)
        weight = known + 1e-3
        around = {
            n: _box_sum(weight * moments, n) / _box_sum(weight, n) for n in {*_MEANS, *_DEVIATIONS}
        }
        parts = [moments.chunk(2)[0], *(around[n].chunk(2)[0] for n in _MEANS)]
        for mean, square in (around[n].chunk(2) for n in _DEVIATIONS):
            deviation = (square - mean.square()).clamp(min=0).sqrt().mean(dim=0, keepdim=True)
            parts.append((deviation + 0.01).log())
        rows, columns = grid.within(outer)
        return torch.cat(parts)[:, rows, columns], known[0, rows, columns]


def _box_sum(values: Tensor, side: int) -> Tensor:
    padded = functional.pad(values, [side // 2] * 4)
    return padded.unfold(1, side, 1).sum(dim=-1).unfold(2, side, 1).sum(dim=-1)


def _neighbours(values: Tensor, step: int) -> list[Tensor]:
    padded, (height, width) = functional.pad(values, [step] * 4), values.shape[-2:]
    corners = ((step * (1 + y), step * (1 + x)) for y, x in _SHIFTS)
    return [padded[..., y : y + height, x : x + width] for y, x in corners]


def _edge_kernels(guide: Tensor, known: Tensor) -> list[Tensor]:
    """For each pass, the weights (9, H, W) of a cell's neighbours, which fall across an edge."""
    kernels = []
    for step in _STEPS:
        pairs = zip(_neighbours(guide, step), _neighbours(known + 1e-6, step), strict=True)
        weights = torch.stack([(-1.5 * (g - guide).square().mean(0)).exp() * k for g, k in pairs])
        weights *= torch.tensor([0.6 ** (abs(y) + abs(x)) for y, x in _SHIFTS])[:, None, None]
        kernels.append(weights / weights.sum(dim=0))
    return kernels


@dataclass(frozen=True)
class Region:
    """All that the map of a `box` needs, apart from the classifier."""

    box: Box
    fine: Grid
    coarse: Grid
    patches: Tensor
    colours: Tensor
    kernels: list[Tensor]

    def probabilities(self, classifier: Affine, size: tuple[int, int]) -> np.ndarray:
        """(classes, H, W). The first rows of the classifier's weights are for the patches."""
        weights, offsets = (
            torch.tensor(each, dtype=torch.float32) for each in vars(classifier).values()
        )
        on_patches, on_colours = weights.split([self.patches.shape[2], self.colours.shape[1]])
        coarse, shape = (self.patches @ on_patches).permute(2, 0, 1), self.fine.shape
        logits = sampled(coarse, self.coarse.box, centres(self.fine.box, shape[::-1]))
        found = (logits + (self.colours @ on_colours + offsets).T.unflatten(1, shape)).softmax(
            dim=0
        )
        for step, kernel in zip(_STEPS, self.kernels, strict=True):
            shifted, found = _neighbours(found, step), torch.zeros_like(found)
            for weight, values in zip(kernel, shifted, strict=True):
                found.addcmul_(weight, values)
        return sampled(found, self.fine.box, centres(self.box, size)).numpy()


def projected_grids(network: WindowNetwork, patches: Affine) -> PatchGrids:
    weights, offsets = (torch.tensor(each, dtype=torch.float32) for each in vars(patches).values())

    def project(raw: Tensor) -> Tensor:
        return raw.float() @ weights + offsets

    return PatchGrids(network, project)
