"""Run a network over a set of images, in batches, on one device or several."""

import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle, groupby, islice
from typing import Any

import numpy as np
import torch

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.cache import cache_folder
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images, readable, without_unreadable
from ferryman.data.pixels import fits_in_memory, load_pixels
from ferryman.data.resizing import CentreCrop
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.network import Arrays, Network, Runner
from ferryman.embedding.store import MemoryStore
from ferryman.encoders.devices import choose_device, full_float32
from ferryman.views.pipeline import RandomViews
from ferryman.views.settings import ViewSettings, preset


@dataclass(frozen=True)
class Prepared:
    """Images known to be readable. Without `pixels` they are decoded again as they are needed."""

    images: ImageSet
    pixels: np.ndarray | None
    fingerprint: str | None


class Inference:
    def __init__(
        self,
        network: Network,
        settings: Settings,
        layer: str = "backbone",
        devices: int = 1,
        views: ViewSettings | None = None,
    ) -> None:
        self._views = views  # By default, those that the network was pretrained with.
        self.network, self._settings, self._layer = network, settings, layer
        device = choose_device(settings.device)
        several = devices > 1 and device.type == "cuda"
        places = [torch.device("cuda", i) if several else device for i in range(devices)]
        self._runners = [(place, network.runner(place, layer)) for place in places]
        # A CPU is quickest when a batch's activations stay in its cache.
        self._batch_pixels = 2**19 if device.type == "cpu" else 2**23

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What identifies its embeddings."""
        resize = self.network.resize
        return {
            "fingerprint": self.network.fingerprint(self._layer),
            "encoder": self.network.name,
            "layer": self._layer,
            **({"image_size": resize.size} if isinstance(resize, CentreCrop) else {}),
        }

    def prepare(self, images: ImageSet, may_cache: bool = True) -> Prepared:
        """Find unreadable images before the long work starts."""
        skip, resize = self._settings.skip_unreadable, self.network.resize
        if isinstance(resize, CentreCrop) and (
            fits_in_memory(images, resize) or (may_cache and _fits_on_disk(images, resize))
        ):
            decoded = load_pixels(images, resize, skip)
            prepared = Prepared(decoded.images, decoded.array, decoded.fingerprint)
        else:
            prepared = Prepared(readable(images, skip), None, images.stamp())
        warn(*prepared.images.warnings)
        return prepared

    def collect(
        self, prepared: Prepared, n_views: int = 0, store: MemoryStore | None = None
    ) -> Arrays:
        store = store or MemoryStore(len(prepared.images))
        try:
            for batch in self.batches(prepared, n_views, store.done):
                store.add(batch)
        finally:
            store.save()
        return store.arrays

    def batches(self, prepared: Prepared, n_views: int = 0, start: int = 0) -> Iterator[Arrays]:
        """The outputs from row `start` on, in order. The devices take batches in turn."""
        if n_views and not isinstance(self.network.resize, CentreCrop):
            raise FerrymanError(
                f"{self.network.name} has its own transform, so views cannot be made for it. "
                "Give it an --image-size, or use another --encoder."
            )
        runners = cycle(self._runners)
        pending: deque[Future[Arrays]] = deque()
        with (
            full_float32(),  # Around all threads, which would otherwise undo each other's.
            ThreadPoolExecutor(len(self._runners)) as pool,
            progress("Embedding", len(prepared.images), start) as report,
        ):
            for batch in self._batched(self._pixels(prepared, start)):
                work = partial(self._run, *next(runners), batch, start, n_views)
                pending.append(pool.submit(copy_context().run, work))  # For its warnings.
                start += len(batch)
                if len(pending) > len(self._runners):
                    yield pending.popleft().result()
                report(start)
            while pending:
                yield pending.popleft().result()

    def _batched(self, images: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        # A transform may leave the images at their own sizes.
        for (height, width, _), alike in groupby(images, np.shape):
            size = max(1, min(1024, self._batch_pixels // (height * width)))
            while batch := list(islice(alike, size)):
                yield np.stack(batch)

    def _pixels(self, prepared: Prepared, start: int) -> Iterator[np.ndarray]:
        if prepared.pixels is not None:
            yield from np.asarray(prepared.pixels)[start:]
            return
        images = prepared.images.take(np.arange(start, len(prepared.images)))
        failures: dict[int, str] = {}
        for pixels, _ in map_images(images, self.network.resize, None, failures):
            if failures:  # A file changed after the check, and rows would no longer line up.
                break
            yield pixels
        without_unreadable(images, failures, skip=False)

    def _run(
        self, device: torch.device, run: Runner, pixels: np.ndarray, first_row: int, n_views: int
    ) -> Arrays:
        batch = torch.from_numpy(pixels).to(device)
        arrays = run(batch.permute(0, 3, 1, 2))
        if n_views and "embeddings" in arrays:
            size, network = batch.shape[1], self.network
            origin = network.encoder.origin if isinstance(network, EncoderNetwork) else {}
            make_views = RandomViews(
                [self._views or preset(origin.get("views", "natural"), size)], size
            )
            rng = np.random.default_rng([self._settings.seed, first_row])
            shapes = np.full((len(batch), 2), size)
            views = [run(make_views(batch, shapes, rng)) for _ in range(n_views - 1)]
            arrays["views"] = np.stack([view["embeddings"] for view in (arrays, *views)], axis=1)
        return arrays


def _fits_on_disk(images: ImageSet, resize: CentreCrop) -> bool:
    place = next(p for p in (cache_folder(), *cache_folder().absolute().parents) if p.exists())
    return 2 * len(images) * resize.size**2 * 3 < shutil.disk_usage(place).free
