"""Where images, views and an encoder meet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.errors import require_choice
from ferryman.core.progress import progress
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images, readable, without_unreadable
from ferryman.data.pixels import fits_in_memory, load_pixels
from ferryman.data.resizing import CentreCrop
from ferryman.encoders.devices import choose_device
from ferryman.encoders.encoder import LAYERS
from ferryman.encoders.inference import Embedder
from ferryman.views.pipeline import RandomViews
from ferryman.views.settings import preset

if TYPE_CHECKING:
    from ferryman.workflows.support.embedding import Embedding


@dataclass(frozen=True)
class Prepared:
    """Images known to be readable, with the pixels of each."""

    images: ImageSet
    pixels: Iterable[np.ndarray]


class ImageEmbedder:
    def __init__(self, options: "Embedding") -> None:
        require_choice("--layer", options.layer, LAYERS)
        self.options = options
        self.encoder = options.encoder
        self.network = Embedder(self.encoder, options.layer, choose_device(options.device))
        self.resize = CentreCrop(self.encoder.preprocessing)
        self.meta: dict[str, Any] = {
            "fingerprint": self.encoder.fingerprint(options.layer),
            "encoder": self.encoder.name,
            "layer": options.layer,
            "image_size": self.resize.size,
        }

    def prepare(self, images: ImageSet) -> Prepared:
        """Find unreadable images before the long work starts."""
        skip = self.options.skip_unreadable
        if fits_in_memory(images, self.resize):
            decoded = load_pixels(images, self.resize, skip)
            prepared = Prepared(decoded.images, decoded.array)
        else:
            images = readable(images, skip)
            prepared = Prepared(images, self._stream(images))
        self.options.warnings += prepared.images.warnings
        return prepared

    def _stream(self, images: ImageSet) -> Iterator[np.ndarray]:
        failures: dict[int, str] = {}
        for pixels, _ in map_images(images, self.resize, None, failures):
            if failures:  # A file changed after the check, and rows would no longer line up.
                break
            yield pixels
        without_unreadable(images, failures, skip=False)

    def batches(self, prepared: Prepared) -> Iterator[tuple[slice, np.ndarray]]:
        remaining, done = iter(prepared.pixels), 0
        with progress("Embedding", len(prepared.images)) as report:
            while batch := list(islice(remaining, self.network.batch_size)):
                yield slice(done, done + len(batch)), np.stack(batch)
                done += len(batch)
                report(done)

    def embed(self, prepared: Prepared, n_views: int = 0, parts: bool = False) -> Embeddings:
        images = prepared.images
        arrays: dict[str, Any] = {}
        for rows, pixels in self.batches(prepared):
            for key, values in self._embed_batch(pixels, rows.start, n_views, parts).items():
                if key not in arrays:
                    arrays[key] = np.empty((len(images), *values.shape[1:]), values.dtype)
                arrays[key][rows] = values
        arrays |= {"ids": images.ids, "meta": self.meta}
        return from_arrays(arrays, images.name).with_labels(images.labels, images.class_names)

    def _embed_batch(
        self, pixels: np.ndarray, first_row: int, n_views: int, parts: bool
    ) -> dict[str, np.ndarray]:
        batch = torch.tensor(pixels, device=self.network.device)
        arrays = self.network(batch.permute(0, 3, 1, 2), parts)
        if n_views:
            size = self.resize.size
            settings = preset(self.encoder.origin.get("views", "natural"), size)
            make_views = RandomViews([settings], size)
            rng = np.random.default_rng([self.options.seed, first_row])
            shapes = np.full((len(batch), 2), size)
            views = [self.network(make_views(batch, shapes, rng)) for _ in range(n_views - 1)]
            arrays["views"] = np.stack([view["embeddings"] for view in (arrays, *views)], axis=1)
        return arrays
