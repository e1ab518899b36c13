"""`--fast`: use a lower precision where a sample shows that it agrees with the exact result."""

import hashlib
import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from ferryman.core.composite import n_groups
from ferryman.core.errors import cause_of
from ferryman.core.progress import announce
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding.cache_file import NETWORK, Batch, CacheFile
from ferryman.embedding.caching import network_key
from ferryman.embedding.encoder_network import BandedNetwork
from ferryman.embedding.inference import EXACT, FLOAT16, Engine, Inference
from ferryman.embedding.network import Arrays
from ferryman.embedding.onnx_network import OnnxNetwork
from ferryman.embedding.store import MemoryStore

_LONG_ENOUGH_TO_TIME = 0.5
_FEWEST, _SAMPLE = 8, 64
# A conversion takes time in proportion to the weights, and so does each pixel of the job.
_PIXELS_PER_THREAD = 2**24
# benchmarks/embedding/speed.py shows what errors of this size do to accuracy.
TOLERANCE = 0.2


def choose_engine(
    inference: Inference, sets: Sequence[ImageSet], cache: CacheFile | None, seed: int
) -> None:
    """Switch to the fastest engine that agrees with the exact one, and report the outcome.

    The report is a warning, so that it is kept in the verb's result.
    """
    name = inference.network.name
    try:
        calibration, check = samples(sets, inference.network.resize, seed)
        measured, cause = None, "the job is too short to repay a conversion to int8"
        for engine in _engines(inference, calibration, cache, sum(map(len, sets))):
            exact, usual = measured = measured or _timed(inference, check)
            inference.use(engine)
            coarse, taken = _timed(inference, check)
            found = describe_error(error := relative_error(exact, coarse))
            if not error <= TOLERANCE:
                cause = f"in {engine.name}, {found}, and at most {TOLERANCE:.0%} is allowed"
            elif taken > usual > _LONG_ENOUGH_TO_TIME:
                cause = f"it is no faster in {engine.name} on this machine"
                break
            else:
                warn(f"--fast runs {name} in {engine.name}: {found}.")
                return
    except Exception as failure:  # Exporters and runtimes report through many types.
        cause = cause_of(failure)
    inference.use(EXACT)
    warn(f"--fast is left off, and {name} runs in {EXACT.name}: {cause}.")


def _timed(inference: Inference, images: np.ndarray) -> tuple[Arrays, float]:
    inference.load()
    began = time.perf_counter()
    arrays = MemoryStore(len(images)).filled(inference.outputs(images, len(images), title=None))
    return arrays, time.perf_counter() - began


def _engines(
    inference: Inference, images: np.ndarray, cache: CacheFile | None, n_images: int
) -> Iterator[Engine]:
    """Yield the engines to try. A cached conversion comes first, which keeps sets comparable."""
    network = inference.network
    if isinstance(network, BandedNetwork):
        raise ValueError(
            "with more than three bands, the encoder must be a run, timm:NAME or hf:NAME"
        )
    if inference.device.type != "cpu":
        if isinstance(network, OnnxNetwork):
            raise ValueError("on a GPU, an ONNX file runs as it was exported")
        yield FLOAT16
        return
    from ferryman.embedding.int8 import converted, int8_engine

    batch = torch.from_numpy(images).permute(0, 3, 1, 2)
    form = network.onnx_form(inference.layer, batch[:1])  # type: ignore[attr-defined]
    key = hashlib.sha256(network_key(inference) + f"int8 {batch.shape[1:]}".encode()).digest()
    if cache and cache.touch([key]) and (kept := cache.get([key])):
        yield int8_engine(kept[key].content)
    pixels = n_images * images[0, ..., 0].size * n_groups(network.channels)
    if pixels < _PIXELS_PER_THREAD * torch.get_num_threads():
        return
    announce(f"Converting {network.name} to int8.")
    graph = converted(form, batch)
    if cache:
        described = Batch(NETWORK, network.name, inference.meta.get("image_size"))
        cache.put(described, [(key, "", graph)])
    yield int8_engine(graph)


def samples(
    sets: Sequence[ImageSet], resize: NetworkInput | Transformed, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return two samples of resized images: one to calibrate on, and one to check on."""
    rng, found = np.random.default_rng(seed), []
    for images in sets:
        rows = np.sort(rng.permutation(len(images))[: max(_FEWEST, _SAMPLE // len(sets))])
        found += [pixels for pixels, _ in map_images(images.take(rows), resize, None, {})]
    if len(found) < _FEWEST:
        raise ValueError(f"the check needs at least {_FEWEST} readable images")
    if len({pixels.shape for pixels in found}) > 1:
        raise ValueError("the images reach the network in different sizes")
    return np.stack(found[::2]), np.stack(found[1::2])


def relative_error(exact: Arrays, coarse: Arrays) -> float:
    """Return the size of the errors relative to the spread of the images, in the worst output."""
    errors = []
    for name in exact.keys() - {"part"}:
        truth, found = (each[name].reshape(len(each[name]), -1) for each in (exact, coarse))
        truth, found = truth.astype(float), found.astype(float)
        if name == "logits":  # Adding the same to every class changes nothing.
            truth, found = (each - each.mean(axis=1, keepdims=True) for each in (truth, found))
        error, spread = np.square(found - truth).mean(axis=0).sum(), truth.var(axis=0, ddof=1).sum()
        errors.append(np.sqrt(error / spread) if spread > 0 and np.isfinite(error) else np.inf)
    return float(max(errors))


def describe_error(error: float) -> str:
    """Describe a relative error for a message."""
    size = f"{error:.1%} of" if error < 10 else "far more than"
    return f"on a sample, its errors were {size} the typical difference between images"
