"""Each step's views. They depend on the seed and the step alone, so nothing needs saving."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ferryman.core.preprocessing import WHOLE
from ferryman.training.distributed import ProcessGroup
from ferryman.training.plan import PretrainPlan
from ferryman.views.operations import upload
from ferryman.views.pipeline import RandomViews

_ORDER, _VIEWS = 0, 1  # Separate streams of random numbers.
_GPU_MEMORY_FRACTION = 0.3
Batch = tuple[Tensor, Tensor | None]


class Batches:
    """The batches of a run, shuffled every epoch. Each process makes only its own shard of them.

    The last, incomplete batch of an epoch is dropped. `labels` holds each image's class, or the
    teacher's embedding of it.
    """

    def __init__(
        self,
        pixels: np.ndarray,
        shapes: np.ndarray,
        labels: np.ndarray | None,
        plan: PretrainPlan,
        group: ProcessGroup,
    ) -> None:
        if plan.resize == WHOLE:
            shapes = np.sqrt(shapes.prod(axis=1, keepdims=True)).round().astype(int).repeat(2, 1)
        self._pixels, self._shapes, self._labels = pixels, shapes, labels
        self._label_columns = 1 if labels is None else labels[0].size
        self._plan, self._device = plan, group.device
        self._shard = group.shard(plan.batch_size)
        self._views = RandomViews(plan.view_settings(), plan.view_size)
        self._resident = _on_device(pixels, group)
        self._order = lru_cache(2)(self._shuffled)
        self._loader = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[list[np.ndarray]]] = {}
        self.from_table: Callable[[Tensor, Tensor], Tensor] = self._views.from_table

    def __call__(self, step: int) -> Batch:
        """This process's views, in one block per view, and the whole batch's labels."""
        if self._device.type != "cpu":
            return self.assemble(*self.uploads(step))
        rows = self.rows(step)
        pixels = torch.from_numpy(self._prefetched(step)[0])
        views = self._views(pixels, self._shapes[rows], self._rng(step), self._shard)
        return views, None if self._labels is None else upload(self._labels[rows], self._device)

    def uploads(self, step: int) -> list[Tensor]:
        """All that an accelerator is sent for a step."""
        return [upload(each, self._device) for each in self._prefetched(step)]

    def assemble(self, images: Tensor, table: Tensor) -> Batch:
        """The batch for `uploads`, with no further help from the host."""
        pixels = images if self._resident is None else self._resident[images]
        views = self.from_table(pixels, table[:, self._shard, : -self._label_columns])
        if self._labels is None:
            return views, None
        labels = table[0, :, -self._label_columns :]
        return views, labels[:, 0].long() if self._labels.ndim == 1 else labels

    def rows(self, step: int) -> np.ndarray:
        size = self._plan.batch_size
        epoch, position = divmod(step, len(self._pixels) // size)
        return self._order(epoch)[position * size : (position + 1) * size]

    def _shuffled(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._plan.seed, _ORDER, epoch]).permutation(
            len(self._pixels)
        )

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self._plan.seed, _VIEWS, step])

    def _prefetched(self, step: int) -> list[np.ndarray]:
        """The next step is read and drawn while this one is computed."""
        current = self._ahead.get(step) or self._loader.submit(self._prepare, step)
        self._ahead = {step + 1: self._loader.submit(self._prepare, step + 1)}
        return current.result()

    def _prepare(self, step: int) -> list[np.ndarray]:
        """The pixels, or their rows if the device has them, and for an accelerator the table."""
        rows = self.rows(step)
        shard = rows[self._shard]
        images = np.asarray(self._pixels[shard]) if self._resident is None else shard
        if self._device.type == "cpu":
            return [images]
        table = self._views.table(self._shapes[rows], self._rng(step))
        table = np.pad(table, [(0, 0), (0, 0), (0, self._label_columns)])
        if self._labels is not None:  # They ride along in the last columns.
            table[0, :, -self._label_columns :] = self._labels[rows].reshape(len(rows), -1)
        return [images, table]


def resident_bytes(pixels: np.ndarray, group: ProcessGroup) -> int:
    """How much of a GPU's memory the images will take: all that they need, or none."""
    if group.device.type != "cuda" or group.size > 1:
        return 0
    free, _ = torch.cuda.mem_get_info(group.device)
    return pixels.nbytes if pixels.nbytes <= _GPU_MEMORY_FRACTION * free else 0


def _on_device(pixels: np.ndarray, group: ProcessGroup) -> Tensor | None:
    if not resident_bytes(pixels, group):
        return None
    resident = torch.empty(pixels.shape, dtype=torch.uint8, device=group.device)
    for start in range(0, len(pixels), 1024):
        resident[start : start + 1024] = torch.tensor(pixels[start : start + 1024])
    return resident
