"""Each step's views. They depend on the seed and the step alone, so nothing needs saving."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from ferryman.training.plan import Plan
from ferryman.training.team import Team
from ferryman.views.pipeline import RandomViews
from ferryman.views.upload import upload

_ORDER, _VIEWS = 0, 1  # Separate streams of random numbers.
_SHARE_OF_FREE_GPU_MEMORY = 0.3


class Batches:
    """A fresh order every epoch, without the last short batch. A process makes only its share."""

    def __init__(
        self,
        pixels: np.ndarray,
        shapes: np.ndarray,
        labels: np.ndarray | None,
        plan: Plan,
        team: Team,
    ) -> None:
        self._pixels, self._shapes, self._labels = pixels, shapes, labels
        self._plan, self._device = plan, team.device
        self._share = team.share(plan.batch_size)
        self._make_views = RandomViews(plan.view_settings(), plan.image_size)
        self._resident = _on_device(pixels, team)
        self._order = lru_cache(2)(self._shuffled)
        self._loader = ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[Tensor]] = {}

    def __call__(self, step: int) -> tuple[Tensor, Tensor | None]:
        """This process's first views then its second ones, and the whole batch's labels."""
        rows = self.rows(step)
        rng = np.random.default_rng([self._plan.seed, _VIEWS, step])
        views = self._make_views(self._fetch(step), self._shapes[rows], rng, self._share)
        return views, None if self._labels is None else upload(self._labels[rows], self._device)

    def rows(self, step: int) -> np.ndarray:
        size = self._plan.batch_size
        epoch, position = divmod(step, len(self._pixels) // size)
        return self._order(epoch)[position * size : (position + 1) * size]

    def _shuffled(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._plan.seed, _ORDER, epoch]).permutation(
            len(self._pixels)
        )

    def _fetch(self, step: int) -> Tensor:
        if self._resident is not None:
            return self._resident[upload(self.rows(step)[self._share], self._device)]
        # The next batch comes off the disk while this one is computed.
        current = self._ahead.get(step) or self._loader.submit(self._read, step)
        self._ahead = {step + 1: self._loader.submit(self._read, step + 1)}
        return current.result().to(self._device, non_blocking=self._device.type == "cuda")

    def _read(self, step: int) -> Tensor:
        batch = torch.from_numpy(np.asarray(self._pixels[self.rows(step)[self._share]]))
        if self._device.type != "cuda":
            return batch
        with torch.cuda.device(self._device):
            return batch.pin_memory()


def _on_device(pixels: np.ndarray, team: Team) -> Tensor | None:
    if team.device.type != "cuda":
        return None if isinstance(pixels, np.memmap) else torch.from_numpy(pixels).to(team.device)
    free, _ = torch.cuda.mem_get_info(team.device)
    if team.size > 1 or pixels.nbytes > _SHARE_OF_FREE_GPU_MEMORY * free:
        return None
    resident = torch.empty(pixels.shape, dtype=torch.uint8, device=team.device)
    for start in range(0, len(pixels), 1024):
        resident[start : start + 1024] = torch.tensor(pixels[start : start + 1024])
    return resident
