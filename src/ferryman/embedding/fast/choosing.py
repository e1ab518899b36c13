"""Put an `Inference` on the quickest engine that agrees with the exact one."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from importlib.util import find_spec

import numpy as np
import torch

from ferryman.core.errors import cause_of, missing_extra
from ferryman.core.progress import announce
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.embedding.banded_network import BandedNetwork
from ferryman.embedding.cache_file import NETWORK, Batch, CacheFile
from ferryman.embedding.engines import EXACT, HALF, Engine
from ferryman.embedding.fast.agreement import TOLERANCE, relative_error, samples, told
from ferryman.embedding.identity import network_key
from ferryman.embedding.inference import Inference
from ferryman.embedding.kinds.from_onnx import OnnxNetwork
from ferryman.embedding.network import Arrays
from ferryman.embedding.store import MemoryStore

_LONG_ENOUGH_TO_TIME = 0.5


def quicken(
    inference: Inference, sets: Sequence[ImageSet], cache: CacheFile | None, seed: int
) -> None:
    """Either way a warning tells what was done, which keeps it in the verb's result."""
    if inference.device.type == "cpu" and not all(map(find_spec, ("onnx", "onnxruntime"))):
        raise missing_extra("--fast on a CPU", "onnx")
    name = inference.network.name
    try:
        calibration, check = samples(sets, inference.network.resize, seed)
        exact, usual = _timed(inference, check)
        for engine in _engines(inference, calibration, cache):
            inference.use(engine)
            coarse, taken = _timed(inference, check)
            if (error := relative_error(exact, coarse)) <= TOLERANCE:
                warn(f"--fast runs {name} in {engine.name}: {told(error)}.")
                if taken > usual > _LONG_ENOUGH_TO_TIME:
                    warn(f"On this machine {name} is no quicker in {engine.name}. Drop --fast.")
                return
        cause = f"in {engine.name}, {told(error)}, and {TOLERANCE:.0%} is allowed"
    except Exception as failure:  # Exporters and runtimes report through many types.
        cause = cause_of(failure)
    inference.use(EXACT)
    warn(f"--fast is left off, and {name} runs in {EXACT.name}: {cause}.")


def _timed(inference: Inference, images: np.ndarray) -> tuple[Arrays, float]:
    inference.load()
    began = time.perf_counter()
    arrays = MemoryStore(len(images)).filled(inference.outputs(images, len(images), title=None))
    return arrays, time.perf_counter() - began


def _engines(inference: Inference, images: np.ndarray, cache: CacheFile | None) -> Iterator[Engine]:
    """An earlier conversion comes first. It saves time, and keeps sets comparable."""
    network = inference.network
    if isinstance(network, BandedNetwork):
        raise ValueError("for more than three bands it needs a run, timm:NAME or hf:NAME")
    if inference.device.type != "cpu":
        if isinstance(network, OnnxNetwork):
            raise ValueError("on a GPU, an ONNX file runs as it was exported")
        yield HALF
        return
    from ferryman.embedding.fast.int8 import converted, int8_engine

    batch = torch.from_numpy(images).permute(0, 3, 1, 2)
    lowered = network.lowered(inference.layer, batch[:1])  # type: ignore[attr-defined]
    key = hashlib.sha256(network_key(inference) + f"int8 {batch.shape[1:]}".encode()).digest()
    if cache and cache.claim([key]) and (kept := cache.get([key])):
        yield int8_engine(lowered, kept[key].content)
    announce(f"Converting {network.name} to int8.")
    graph = converted(lowered, batch)
    if cache:
        described = Batch(NETWORK, network.name, inference.meta.get("image_size"))
        cache.put(described, [(key, "", graph)])
    yield int8_engine(lowered, graph)
