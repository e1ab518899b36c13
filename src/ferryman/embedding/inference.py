"""Run a network over a set of images, in batches, on one device or several."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from ferryman.core.composite import n_groups
from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import CROP, WHOLE
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_all, readable
from ferryman.data.pixels import fits_in_memory, fits_on_disk, load_pixels
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork, origin_of
from ferryman.embedding.engines import EXACT, Engine
from ferryman.embedding.network import Arrays, DeviceError, Network, Runner, blank_input
from ferryman.embedding.store import MemoryStore
from ferryman.embedding.streams import most_streams, streams
from ferryman.encoders.devices import choose_device, full_float32
from ferryman.views.pipeline import view_of_bands
from ferryman.views.settings import ViewSettings, preset

_CPU_BATCH_PIXELS = 2**19  # A CPU is quickest when a batch's activations stay in its cache.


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
        self.network, self._settings, self.layer = network, settings, layer
        self.device = device = choose_device(settings.device)
        several = devices > 1 and device.type == "cuda"
        self._places = [torch.device("cuda", i) if several else device for i in range(devices)]
        self._batch_pixels = _CPU_BATCH_PIXELS if device.type == "cpu" else 2**23
        self.use(EXACT)
        if not isinstance(network, EncoderNetwork):  # It may refuse the layer or the device.
            try:
                self.load()
            except DeviceError as error:
                if settings.device not in (None, "auto"):
                    raise FerrymanError(f"{error} Or pass --device cpu.") from error
                warn(f"{error} Until then it runs on the CPU.")
                self.device = torch.device("cpu")
                self._places, self._batch_pixels = [self.device], _CPU_BATCH_PIXELS

    def use(self, engine: Engine) -> None:
        self.engine, self._runners = engine, list[tuple[torch.device, Runner]]()

    def load(self) -> None:
        """Make the network ready to run, which a pass that the cache serves never needs."""
        if not self._runners:
            most = most_streams() if self._places == [torch.device("cpu")] else 1
            self._runners = [
                (place, runner)
                for place in self._places
                for runner in self.engine.runners(self.network, place, self.layer, most)
            ]

    @cached_property
    def meta(self) -> dict[str, Any]:
        """What identifies its embeddings."""
        resize = self.network.resize
        return {
            "fingerprint": self.network.fingerprint(self.layer),
            "encoder": self.network.name,
            "layer": self.layer,
            **({"image_size": resize.size} if isinstance(resize, NetworkInput) else {}),
            "resize": WHOLE if resize.whole else CROP,
        }

    def prepare(self, images: ImageSet, may_spill: bool = True) -> Prepared:
        """Find unreadable images before the long work starts."""
        self.check_bands(images)
        skip, resize = self._settings.skip_unreadable, self.network.resize
        if isinstance(resize, NetworkInput) and (
            fits_in_memory(images, resize) or (may_spill and fits_on_disk(images, resize))
        ):
            decoded = load_pixels(images, resize, skip)
            prepared = Prepared(decoded.images, decoded.array, decoded.fingerprint)
        else:
            prepared = Prepared(readable(images, skip), None, images.stamp())
        warn(*prepared.images.warnings)
        return prepared

    def check_bands(self, images: ImageSet) -> None:
        if (given := images._composite.channels) != (taken := self.network.channels):
            raise FerrymanError(
                f"{self.network.name} takes {taken} bands, but {images.name} is read with "
                f"{len(images._composite.shown) or 3}. "
                + ("Choose that many with --bands." if given > taken else "Pass images with all.")
            )

    def collect(self, prepared: Prepared, n_views: int = 0) -> Arrays:
        return MemoryStore(len(prepared.images)).filled(self.batches(prepared, n_views))

    def batches(self, prepared: Prepared, n_views: int = 0, start: int = 0) -> Iterator[Arrays]:
        """The outputs from row `start` on, in order."""
        if n_views and not isinstance(self.network.resize, NetworkInput):
            raise FerrymanError(
                f"{self.network.name} has its own transform, so views cannot be made for it. "
                "Give it an --image-size, or use another --encoder."
            )
        return self.outputs(self._pixels(prepared, start), len(prepared.images), start, n_views)

    def outputs(
        self,
        images: Iterable[np.ndarray],
        end: int,
        start: int = 0,
        n_views: int = 0,
        title: str | None = "Embedding",
    ) -> Iterator[Arrays]:
        """Those of the resized images from row `start` to `end`. A free runner takes each batch."""
        self.load()
        runners = self._runners[: self._runners_for(end - start)]
        free: SimpleQueue[tuple[torch.device, Runner]] = SimpleQueue()
        for each in runners:
            free.put(each)

        def work(batch: np.ndarray, first_row: int) -> Arrays:
            taken = free.get()
            try:
                return self._run(*taken, batch, first_row, n_views)
            finally:
                free.put(taken)

        pending: deque[Future[Arrays]] = deque()
        with (
            full_float32(),  # Around all threads, which would otherwise undo each other's.
            streams(len(runners), self.device) as pool,
            progress(title, end, start) as report,
        ):
            for batch in self.batched(images):
                pending.append(pool.submit(copy_context().run, work, batch, start))  # For warnings.
                start += len(batch)
                if len(pending) >= 2 * len(runners):
                    yield pending.popleft().result()
                report(start)
            while pending:
                yield pending.popleft().result()

    def _runners_for(self, n: int) -> int:
        """A small job cannot keep several streams busy, so its few batches get all threads."""
        resize = self.network.resize
        if (
            len(self._places) > 1
            or self.engine is not EXACT
            or not isinstance(resize, NetworkInput)
        ):
            return len(self._runners)
        return most_streams(min(len(self._runners), n // self._batch_size(resize.size**2) // 2))

    def _batch_size(self, pixels: int) -> int:
        groups = n_groups(self.network.channels)
        return max(1, min(1024, self._batch_pixels // (pixels * groups)))

    def blank_batch(self) -> np.ndarray:
        """A batch of one black image, resized for the network."""
        return blank_input(self.network.resize, self.network.channels)[None].copy()

    def batched(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        # A transform may leave the images at their own sizes.
        for (height, width, _), alike in groupby(images, np.shape):
            while batch := list(islice(alike, self._batch_size(height * width))):
                yield np.stack(batch)

    def _pixels(self, prepared: Prepared, start: int) -> Iterable[np.ndarray]:
        if prepared.pixels is not None:
            return np.asarray(prepared.pixels)[start:]
        images = prepared.images.take(np.arange(start, len(prepared.images)))
        return (pixels for pixels, _ in map_all(images, self.network.resize))

    def _run(
        self, device: torch.device, run: Runner, pixels: np.ndarray, first_row: int, n_views: int
    ) -> Arrays:
        batch = torch.from_numpy(pixels).to(device)
        arrays = run(batch.permute(0, 3, 1, 2))
        if n_views and "embeddings" in arrays:
            size, origin = batch.shape[1], origin_of(self.network)
            settings = self._views or preset(origin.get("views", "natural"), size)
            rng = np.random.default_rng([self._settings.seed, first_row])
            views = [run(view_of_bands(batch, settings, rng)) for _ in range(n_views - 1)]
            arrays["views"] = np.stack([view["embeddings"] for view in (arrays, *views)], axis=1)
        return arrays
