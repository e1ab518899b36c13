"""Where images, views and an encoder meet."""

import shutil
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.errors import require_choice
from ferryman.core.progress import progress
from ferryman.data.cache import cache_folder
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images, readable, without_unreadable
from ferryman.data.pixels import fits_in_memory, load_pixels
from ferryman.data.resizing import CentreCrop
from ferryman.encoders.devices import choose_device, full_float32
from ferryman.encoders.encoder import LAYERS
from ferryman.encoders.inference import Embedder
from ferryman.views.pipeline import RandomViews
from ferryman.views.settings import preset
from ferryman.workflows.support.embedding_store import MemoryStore

if TYPE_CHECKING:
    from ferryman.workflows.support.embedding import Embedding

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Prepared:
    """Images known to be readable. Without `pixels` they are decoded again as they are needed."""

    images: ImageSet
    pixels: np.ndarray | None
    fingerprint: str | None


class ImageEmbedder:
    def __init__(self, options: "Embedding") -> None:
        require_choice("--layer", options.layer, LAYERS)
        self.options = options
        self.encoder = options.encoder
        self.resize = CentreCrop(self.encoder.preprocessing)
        self.meta: dict[str, Any] = {
            "fingerprint": self.encoder.fingerprint(options.layer),
            "encoder": self.encoder.name,
            "layer": options.layer,
            "image_size": self.resize.size,
        }
        device = choose_device(options.device)
        several = options.devices > 1 and device.type == "cuda"
        devices = [torch.device("cuda", i) if several else device for i in range(options.devices)]
        self._networks = [Embedder(self.encoder, options.layer, each) for each in devices]

    def prepare(self, images: ImageSet, may_cache: bool = True) -> Prepared:
        """Find unreadable images before the long work starts."""
        skip = self.options.skip_unreadable
        if fits_in_memory(images, self.resize) or (may_cache and self._fits_on_disk(images)):
            decoded = load_pixels(images, self.resize, skip)
            prepared = Prepared(decoded.images, decoded.array, decoded.fingerprint)
        else:
            prepared = Prepared(readable(images, skip), None, images.stamp())
        self.options.warnings += prepared.images.warnings
        return prepared

    def embed(
        self,
        prepared: Prepared,
        n_views: int = 0,
        parts: bool = False,
        store: MemoryStore | None = None,
    ) -> Embeddings:
        images = prepared.images
        store = store or MemoryStore(len(images))
        try:
            for batch in self.batches(prepared, n_views, parts, store.done):
                store.add(batch)
        finally:
            store.save()
        arrays = {**store.arrays, "ids": images.ids, "meta": self.meta}
        return from_arrays(arrays, images.name).with_labels(images.labels, images.class_names)

    def batches(
        self, prepared: Prepared, n_views: int = 0, parts: bool = False, start: int = 0
    ) -> Iterator[Arrays]:
        """The embeddings from row `start` on, in order. The devices take batches in turn."""
        remaining, networks = self._pixels(prepared, start), cycle(self._networks)
        pending: deque[Future[Arrays]] = deque()
        with (
            full_float32(),  # Around all threads, which would otherwise undo each other's.
            ThreadPoolExecutor(len(self._networks)) as pool,
            progress("Embedding", len(prepared.images), start) as report,
        ):
            while batch := list(islice(remaining, self._networks[0].batch_size)):
                work = (next(networks), np.stack(batch), start, n_views, parts)
                pending.append(pool.submit(self._embed_batch, *work))
                start += len(batch)
                if len(pending) > len(self._networks):
                    yield pending.popleft().result()
                report(start)
            while pending:
                yield pending.popleft().result()

    def _fits_on_disk(self, images: ImageSet) -> bool:
        place = next(p for p in (cache_folder(), *cache_folder().absolute().parents) if p.exists())
        return 2 * len(images) * self.resize.size**2 * 3 < shutil.disk_usage(place).free

    def _pixels(self, prepared: Prepared, start: int) -> Iterator[np.ndarray]:
        if prepared.pixels is not None:
            yield from np.asarray(prepared.pixels)[start:]
            return
        images = prepared.images.take(np.arange(start, len(prepared.images)))
        failures: dict[int, str] = {}
        for pixels, _ in map_images(images, self.resize, None, failures):
            if failures:  # A file changed after the check, and rows would no longer line up.
                break
            yield pixels
        without_unreadable(images, failures, skip=False)

    def _embed_batch(
        self, network: Embedder, pixels: np.ndarray, first_row: int, n_views: int, parts: bool
    ) -> Arrays:
        batch = torch.from_numpy(pixels).to(network.device)
        arrays = network(batch.permute(0, 3, 1, 2), parts)
        if n_views:
            size = self.resize.size
            make_views = RandomViews(
                [preset(self.encoder.origin.get("views", "natural"), size)], size
            )
            rng = np.random.default_rng([self.options.seed, first_row])
            shapes = np.full((len(batch), 2), size)
            views = [network(make_views(batch, shapes, rng)) for _ in range(n_views - 1)]
            arrays["views"] = np.stack([view["embeddings"] for view in (arrays, *views)], axis=1)
        return arrays
