"""What a network makes of images in memory: a vector per image and, on request, patch vectors."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, cause_of, is_out_of_memory
from ferryman.core.settings import Settings
from ferryman.embedding.network import Network, NetworkSpec, Role, Runner

if TYPE_CHECKING:
    from ferryman.encoders.patches import Level, Levels

_CONCURRENT_CALLS = 4  # Further threads wait for their turn, which bounds the memory in use.


@dataclass(frozen=True)
class PatchOptions:
    """Which patch vectors to take. By default they are the last feature map or patch tokens.

    Stages and blocks are counted from 1, or back from -1. If both are given, each network uses the
    kind that it has.

    Attributes
    ----------
    stages : sequence of int
        The stages of a convolutional network, of which ResNet has four. They are interpolated onto
        the grid of the finest one, and concatenated.
    blocks : sequence of int
        The blocks of a transformer. Their outputs are averaged.
    own_size : bool
        Whether to run the network on the images at their own size, which must then be the same for
        all. The vectors come from the same pass, so they differ from those of `embed`.
    """

    stages: Sequence[int] = ()
    blocks: Sequence[int] = ()
    own_size: bool = False


@dataclass(frozen=True, eq=False)
class Features:
    """What a network gives for `n` images.

    Attributes
    ----------
    vectors : ndarray of shape (n, d)
        The embeddings, in float32.
    patches : ndarray of shape (n, rows, columns, c) or None
        The patch vectors, in float32, if they were asked for. They are the network's own, before
        any refiner or head. Those of several band groups are concatenated.
    boxes : ndarray of shape (n, 4) or None
        The left, top, right and bottom of the region that each grid covers, in the pixels of the
        upright image. The patches divide it evenly. It is smaller than the image after a crop, and
        larger after padding. Strided convolutions shift it by up to half a patch.
    """

    vectors: np.ndarray
    patches: np.ndarray | None = None
    boxes: np.ndarray | None = None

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
        # What a call needs is imported now too, so that it reads no file.
        import ferryman.embedding.frames
        import ferryman.encoders.patches  # noqa: F401
        from ferryman.embedding.encoder_network import EncoderRunner
        from ferryman.embedding.inference import Inference, float32_runners
        from ferryman.embedding.loading import resolve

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
        for runner in float32_runners(
            self.network, inference.device, layer, _CONCURRENT_CALLS, with_patches=True
        ):
            if isinstance(runner, EncoderRunner):
                runner = replace(runner, with_part=False)
            self._idle.put(runner)
        self._levels: Levels | None = None
        with self._runner() as run:  # A trial makes a wrong layer fail now, and not in a call.
            self.width: int = self._vectors(run, inference.blank_batch()).shape[1]

    def __repr__(self) -> str:
        return f"FeatureExtractor({self.network.name!r})"

    @property
    def meta(self) -> dict[str, Any]:
        """What identifies its vectors, as in a file of embeddings."""
        return self.composite.written_into(self._inference.meta)

    @property
    def levels(self) -> "Levels":
        """The `stages` or `blocks` that patches can be taken from, each with its `stride`."""
        from ferryman.encoders.patches import Levels, no_patches

        if self._levels is None:
            with self._runner() as run:
                if not hasattr(run, "encoder"):
                    raise no_patches(self.network.name)
                self._levels = Levels.of(run.encoder)
        return self._levels

    def __call__(self, images: Any, patches: bool | PatchOptions = False) -> Features:
        """Return the features of one image or of many, with their patches if `patches` is given.

        An image is a path, encoded bytes, a Pillow image, or an array or a tensor of shape (H, W),
        (H, W, bands) or (bands, H, W). Many are a list of those, a batch or an `ImageSet`.
        """
        from ferryman.embedding.frames import read_frames

        if patches:
            return self._with_patches(images, PatchOptions() if patches is True else patches)
        frames, vectors = read_frames(images, self.composite, self.network.resize), []
        for batch in self._inference.batched(frame.pixels for frame in frames):
            with self._runner() as run:
                vectors.append(self._vectors(run, batch))
        return Features(np.concatenate(vectors))

    def _with_patches(self, images: Any, options: PatchOptions) -> Features:
        from ferryman.embedding.frames import box_in_image, read_frames
        from ferryman.encoders.patches import finest

        levels, sizes = self.levels, list[tuple[int, int]]()
        chosen = levels.chosen(options.stages, options.blocks)
        resize: Any = None if options.own_size else self.network.resize

        def inputs() -> Iterator[np.ndarray]:
            for frame in read_frames(images, self.composite, resize):
                sizes.append(frame.size)
                if options.own_size and frame.size != sizes[0]:
                    raise FerrymanError(
                        "Images of different sizes have different grids of patches at their own "
                        "size. Pass them one at a time."
                    )
                yield _padded(frame.pixels, levels) if options.own_size else frame.pixels

        batches = [self._grids(batch, chosen) for batch in self._inference.batched(inputs())]
        vectors, grids = (np.concatenate(each) for each in zip(*batches, strict=True))
        stride, start = finest(chosen).stride, finest(chosen).offset
        if options.own_size:  # Patches that lie wholly in the padding are dropped.
            columns, rows = (math.ceil((side - start) / stride) for side in sizes[0])
            grids = np.ascontiguousarray(grids[:, :rows, :columns])
        box = [start, start, start + grids.shape[2] * stride, start + grids.shape[1] * stride]
        boxes = [box_in_image(box, size, resize.preprocessing) if resize else box for size in sizes]
        return Features(vectors, grids, np.array(boxes, float))

    def _grids(self, pixels: np.ndarray, chosen: "list[Level]") -> tuple[np.ndarray, np.ndarray]:
        vectors, maps = self._maps(pixels, chosen)
        return vectors, self.levels.grid(chosen, maps).permute(0, 2, 3, 1).cpu().numpy()

    def _maps(self, pixels: np.ndarray, chosen: "list[Level]") -> tuple[np.ndarray, dict[Any, Any]]:
        """Return the vectors and the feature maps of a batch, from one pass."""
        from ferryman.encoders.patches import recorded_maps

        try:
            with (
                self._runner() as run,
                recorded_maps(run.encoder, chosen, pixels.shape[:3]) as maps,
            ):
                vectors = self._vectors(run, pixels)
        except (RuntimeError, AssertionError, ValueError) as error:
            if is_out_of_memory(error):
                raise
            raise FerrymanError(
                f"{self.network.name} cannot give patches for images of {pixels.shape[2]} × "
                f"{pixels.shape[1]} pixels ({cause_of(error)}). Let it resize them, or choose "
                "another encoder."
            ) from error
        return vectors, maps

    @contextmanager
    def _runner(self) -> Iterator[Any]:
        """Borrow a runner, which no other thread uses meanwhile."""
        from ferryman.encoders.devices import full_float32

        run = self._idle.get()
        try:
            with full_float32() if self._inference.device.type == "cuda" else nullcontext():
                yield run
        finally:
            self._idle.put(run)

    def _vectors(self, run: Runner, pixels: np.ndarray) -> np.ndarray:
        import torch

        batch = torch.from_numpy(pixels).to(self._inference.device).permute(0, 3, 1, 2)
        if not np.isfinite(vectors := run(batch)["embeddings"]).all():
            raise FerrymanError(f"{self.network.name} gives NaN or infinity. Check its weights.")
        return vectors

    def __reduce__(self) -> tuple[Any, ...]:
        from ferryman.embedding.encoder_network import EncoderNetwork
        from ferryman.encoders.storage import Packed

        network = self.network
        encoder = Packed(network.encoder) if isinstance(network, EncoderNetwork) else network.spec
        return type(self), (encoder, self.composite, self.layer, self._device)


def _padded(pixels: np.ndarray, levels: "Levels") -> np.ndarray:
    """Mirror an image at its right and bottom edges, up to a size that the network can take."""
    margins = [(0, levels.fitting_side(side) - side) for side in pixels.shape[:2]]
    return np.pad(pixels, [*margins, (0, 0)], "symmetric")
