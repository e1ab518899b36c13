"""The patches of whole images of any size, from a network that sees one window at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.core.tiling import Tiling
from ferryman.data.decoding import decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_all
from ferryman.embedding.features import FeatureExtractor
from ferryman.embedding.frames import Frame, read_frames
from ferryman.encoders.patches import finest, grid_only

_SIZES_SEEN, _LARGER = 32, 0.75


@dataclass(frozen=True)
class Patches:
    """An image's unit patch vectors (cells, width), and its own width and height."""

    vectors: np.ndarray
    size: tuple[int, int]


def tiling_for(extractor: FeatureExtractor, images: ImageSet | None) -> Tiling:
    """It suits the larger ones of the `images`. Without them, there is a single window."""
    levels, side = extractor.levels, extractor.meta["image_size"]
    level = finest(levels.for_defects())
    one = Tiling(
        levels.fitting_side(side) // level.stride, level.stride, offset=round(level.offset)
    )
    if images is None:
        return one
    some = images.take(sample_rows(len(images), _SIZES_SEEN, 0))
    sizes = [*map_all(some, lambda raw: decode_bands(raw, side).size)]
    return one.covering(tuple(np.quantile(sizes, _LARGER, axis=0)))


def tiled(tiling: Tiling, images: Tensor, grids_of: Callable[[Tensor], Tensor]) -> Tensor:
    """The unit patch vectors (N, cells, width) of images that have the tiling's input shape."""
    down, across = tiling.down, tiling.across
    windows = [images[:, :, y, x] for y in tiling.windows(down) for x in tiling.windows(across)]
    grids = grids_of(torch.stack(windows, dim=1).flatten(0, 1)).unflatten(0, (-1, down, across))
    rows = [
        torch.cat([grids[:, i, j, y, x] for j, x in enumerate(tiling.kept(across))], dim=2)
        for i, y in enumerate(tiling.kept(down))
    ]
    return functional.normalize(torch.cat(rows, dim=1).flatten(1, 2), dim=2)


def patches_of(extractor: FeatureExtractor, tiling: Tiling, images: Any) -> Iterator[Patches]:
    """`images` are whatever the extractor takes. Several threads may call this at once."""
    levels, inference = extractor.levels, extractor._inference
    at_once = inference._batch_size((tiling.cells * tiling.stride) ** 2)

    @torch.inference_mode()
    def grids_of(windows: Tensor) -> Tensor:
        with extractor._runner() as run:
            batches = windows.contiguous(memory_format=torch.channels_last).split(at_once)
            chosen = levels.for_defects()
            return torch.cat([grid_only(run.encoder, levels, chosen, each) for each in batches])

    frames = _scaled(read_frames(images, extractor.composite, None), tiling)
    while batch := [*islice(frames, max(1, at_once // (tiling.across * tiling.down)))]:
        pixels, sizes = zip(*batch, strict=True)
        found = (
            tiled(tiling, torch.cat(pixels).to(inference.device), grids_of).float().cpu().numpy()
        )
        if not np.isfinite(found).all():
            raise FerrymanError(
                f"{extractor.network.name} gives NaN or infinity. Check its weights."
            )
        yield from map(Patches, found, sizes)


def _scaled(frames: Iterable[Frame], tiling: Tiling) -> Iterator[tuple[Tensor, tuple[int, int]]]:
    for frame in frames:
        image = torch.tensor(frame.pixels)[None].permute(0, 3, 1, 2)
        scaled = functional.interpolate(image, tiling.input_shape, mode="bicubic", antialias=True)
        yield scaled, frame.size
