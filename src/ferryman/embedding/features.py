"""What a network makes of images in memory: a vector per image and, on request, patch vectors."""

from contextlib import nullcontext
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.embedding.network import Network, NetworkSpec, Role, Runner

_CONCURRENT_CALLS = 4  # Further threads wait for their turn, which bounds the memory in use.


@dataclass(frozen=True, eq=False)
class Features:
    """What a network gives for `n` images.

    Attributes
    ----------
    vectors : ndarray of shape (n, d)
        The embeddings, in float32.
    """

    vectors: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)


class FeatureExtractor:
    """Embed images in memory, with a network that is loaded once.

    A call gives what `embed` gives for the same images, up to rounding. It uses no cache, writes
    and prints nothing, and may be made from several threads at once. A pickled extractor contains
    its encoder. Only an ONNX or .pt2 file is read again from its path.

    Parameters
    ----------
    encoder : str, path, module or network
        Anything that a verb takes as its `encoder`.
    composite : Composite
        The bands and the range of values with which the images are read.
    layer : {'backbone', 'head'}
        The layer whose output is the embedding.
    device : str, optional
        The device to compute on. By default it is the best one present.

    Attributes
    ----------
    width : int
        The number of values in a vector.
    """

    def __init__(
        self,
        encoder: Any,
        composite: Composite,
        layer: str = "backbone",
        device: str | None = None,
    ) -> None:
        from ferryman.embedding.inference import Inference
        from ferryman.embedding.resolving import resolve

        self.composite, self.layer, self._device = composite, layer, device
        self.network: Network = resolve(
            NetworkSpec.of(encoder, channels=composite.channels), Role.ENCODER
        )
        if self.network.channels != composite.channels:
            raise FerrymanError(
                f"{self.network.name} takes {self.network.channels} bands, but the images are read "
                f"with {composite.channels}. Choose as many bands as it takes."
            )
        self._inference = inference = Inference(self.network, Settings(device=device), layer)
        self._idle: SimpleQueue[Runner] = SimpleQueue()
        for runner in inference.engine.runners(
            self.network, inference.device, layer, _CONCURRENT_CALLS
        ):
            self._idle.put(runner)
        # A trial makes a wrong layer fail now, and not in the first call.
        self.width: int = self._vectors(inference.blank_batch()).shape[1]

    def __repr__(self) -> str:
        return f"FeatureExtractor({self.network.name!r})"

    @property
    def meta(self) -> dict[str, Any]:
        """What identifies its vectors, as in a file of embeddings."""
        return self.composite.written_into(self._inference.meta)

    def __call__(self, images: Any) -> Features:
        """Return the features of one image or of many.

        An image is a path, encoded bytes, a Pillow image, or an array or a tensor of shape (H, W),
        (H, W, bands) or (bands, H, W). Many are a list of those, a batch or an `ImageSet`.
        """
        from ferryman.embedding.frames import read_frames

        frames = read_frames(images, self.composite, self.network.resize)
        batches = self._inference.batched(frame.pixels for frame in frames)
        vectors = np.concatenate([self._vectors(batch) for batch in batches])
        if not np.isfinite(vectors).all():
            raise FerrymanError(f"{self.network.name} gives NaN or infinity. Check its weights.")
        return Features(vectors)

    def _vectors(self, pixels: np.ndarray) -> np.ndarray:
        import torch

        from ferryman.encoders.devices import full_float32

        device, run = self._inference.device, self._idle.get()
        try:
            with full_float32() if device.type == "cuda" else nullcontext():
                return run(torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2))["embeddings"]
        finally:
            self._idle.put(run)

    def __reduce__(self) -> tuple[Any, ...]:
        from ferryman.embedding.encoder_network import EncoderNetwork
        from ferryman.encoders.storage import Packed

        network = self.network
        encoder = Packed(network.encoder) if isinstance(network, EncoderNetwork) else network.spec
        return type(self), (encoder, self.composite, self.layer, self._device)
