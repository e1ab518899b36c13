"""Run a network over a set of images, in batches, on one device or several."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from ferryman.core.composite import n_groups
from ferryman.core.embeddings import ENGINE_KEYS, EXACT_ENGINE, UNREFINED_WIDTH
from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import CROP, WHOLE
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.core.threads import thread_pool
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_all, readable
from ferryman.data.pixels import fits_in_memory, fits_on_disk, load_pixels
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork, origin_of
from ferryman.embedding.network import Arrays, DeviceError, Network, Runner, blank_input
from ferryman.embedding.store import MemoryStore
from ferryman.encoders.devices import choose_device, full_float32
from ferryman.views.pipeline import view_of_bands
from ferryman.views.settings import ViewSettings, preset

_CPU_BATCH_PIXELS = 2**19  # A CPU is quickest when a batch's activations stay in its cache.
_MOST_WORKERS = 8  # Each holds a batch's activations, and needs the interpreter between layers.


@dataclass(frozen=True)
class Engine:
    """The arithmetic that a network runs in: float32, or with `--fast` a lower precision.

    `runners` takes a network, a device, a layer and the most runners wanted, and returns at least
    one. `conversion` identifies the calibration of an int8 network.
    """

    name: str
    runners: Callable[[Network, torch.device, str, int], list[Runner]]
    conversion: str | None = None

    def written_into(self, meta: Mapping[str, Any]) -> dict[str, Any]:
        """Return the metadata of embeddings with this engine recorded in it."""
        own = () if self is EXACT else zip(ENGINE_KEYS, (self.name, self.conversion), strict=True)
        others = {key: value for key, value in meta.items() if key not in ENGINE_KEYS}
        return others | {key: value for key, value in own if value}


def float32_runners(
    network: Network, device: torch.device, layer: str, most: int, with_patches: bool = False
) -> list[Runner]:
    if isinstance(network, EncoderNetwork):
        return network.runners(device, layer, most, with_patches)
    return [network.runner(device, layer)]  # A user's code may keep state between its layers.


def _float16_runners(network: Network, device: torch.device, layer: str, most: int) -> list[Runner]:
    run = network.runner(device, layer)

    def in_float16(batch: torch.Tensor) -> Any:
        with torch.autocast(device.type, torch.float16):
            return run(batch)

    return [in_float16]


EXACT, FLOAT16 = Engine(EXACT_ENGINE, float32_runners), Engine("float16", _float16_runners)


@dataclass(frozen=True)
class Prepared:
    """Images that are known to be readable. Without `pixels`, they are decoded again on demand."""

    images: ImageSet
    pixels: np.ndarray | None
    fingerprint: str | None

    def first(self, n: int) -> "Prepared":
        pixels = None if self.pixels is None else self.pixels[:n]
        return Prepared(self.images.take(np.arange(n)), pixels, self.fingerprint)


class Inference:
    """A network with the devices and the engine that run it."""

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
        """Create the runners. A pass that is served from the cache never needs them."""
        if not self._runners:
            most = count_workers() if self._places == [torch.device("cpu")] else 1
            self._runners = [
                (place, runner)
                for place in self._places
                for runner in self.engine.runners(self.network, place, self.layer, most)
            ]

    @cached_property
    def meta(self) -> dict[str, Any]:
        """The metadata that identifies its embeddings."""
        resize, unrefined = self.network.resize, None
        if isinstance(self.network, EncoderNetwork) and self.layer == "backbone":
            unrefined = self.network.encoder._unrefined_width
        return {
            "fingerprint": self.network.fingerprint(self.layer),
            "encoder": self.network.name,
            "layer": self.layer,
            **({"image_size": resize.size} if isinstance(resize, NetworkInput) else {}),
            "resize": WHOLE if resize.whole else CROP,
            **({UNREFINED_WIDTH: unrefined} if unrefined else {}),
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
                + (
                    f"Choose {taken} of them with --bands."
                    if given > taken
                    else f"Pass images that have all {taken}."
                )
            )

    def collect(self, prepared: Prepared, n_views: int = 0) -> Arrays:
        return MemoryStore(len(prepared.images)).filled(self.batches(prepared, n_views))

    def batches(self, prepared: Prepared, n_views: int = 0, start: int = 0) -> Iterator[Arrays]:
        """Yield the outputs from row `start` on, in order."""
        if n_views and not isinstance(self.network.resize, NetworkInput):
            raise FerrymanError(
                f"{self.network.name} has its own transform, so random views cannot be made. "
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
        """Yield the outputs for resized images, which are the rows from `start` to `end`."""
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
            full_float32(),
            worker_pool(len(runners), self.device) as pool,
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
        """Return how many runners to use. The few batches of a small job get all the threads."""
        resize = self.network.resize
        if (
            len(self._places) > 1
            or self.engine is not EXACT
            or not isinstance(resize, NetworkInput)
        ):
            return len(self._runners)
        return count_workers(min(len(self._runners), n // self._batch_size(resize.size**2) // 2))

    def _batch_size(self, pixels: int) -> int:
        groups = n_groups(self.network.channels)
        return max(1, min(1024, self._batch_pixels // (pixels * groups)))

    def blank_batch(self) -> np.ndarray:
        """Return a batch of one black image, resized for the network."""
        return blank_input(self.network.resize, self.network.channels)[None].copy()

    def batched(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Stack resized images into batches of bounded size."""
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


def count_workers(limit: int = _MOST_WORKERS) -> int:
    """Return the largest number of workers, up to `limit`, that divides torch's threads evenly."""
    threads = torch.get_num_threads()
    return max(count for count in range(1, max(1, limit) + 1) if threads % count == 0)


@contextmanager
def worker_pool(count: int, device: torch.device) -> Iterator[ThreadPoolExecutor]:
    """Run several batches at once. On a CPU, each worker gets an equal part of the threads."""
    threads = torch.get_num_threads()
    per_worker = max(1, threads // count) if device.type == "cpu" else threads

    def limit_threads() -> None:
        torch.get_num_threads()  # A thread's first call resets its number.
        torch.set_num_threads(per_worker)

    try:
        with thread_pool(count, limit_threads) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)  # Threads that start later would inherit a worker's number.
