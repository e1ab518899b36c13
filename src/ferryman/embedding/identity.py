"""Everything, apart from the image, that decides what a network makes of it."""

import hashlib
import json
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch

from ferryman.core.composite import Composite
from ferryman.data.decoding import ToDecode
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference
from ferryman.encoders.encoder import digest_of

_LIBRARIES = (
    *("pillow", "pillow-heif", "tifffile", "imagecodecs", "pydicom"),
    *("torch", "torchvision", "timm", "transformers", "onnxruntime"),
)
_OWN_PACKAGES = ("core", "data", "encoders", "embedding")
_TRIAL_SHAPES = ((41, 29), (480, 720))


def network_key(inference: Inference) -> bytes:
    """A fingerprint alone would not do: it covers neither code nor heads."""
    network = inference.network
    digest = hashlib.sha256(_software())
    told = [inference.meta["fingerprint"], inference.device.type, network.class_names]
    told += [inference.engine.name, inference.engine.conversion]
    if isinstance(network, EncoderNetwork):
        encoder = network.encoder
        told += [network.role.value, encoder.architecture]
        rest = [*(encoder.head.state_dict().values() if encoder.head else ()), encoder.centres]
        digest.update(b"".join(digest_of(each) for each in rest if each is not None))
    digest.update(json.dumps(told, default=str).encode())
    if not (isinstance(network, EncoderNetwork) and network.is_built_here):
        digest.update(_behaviour(inference))
    return digest.digest()


def _behaviour(inference: Inference) -> bytes:
    """A user's code is known by what it makes of a small image and a large one."""
    rng, resize = np.random.default_rng(0), inference.network.resize
    channels = inference.network.channels
    shaded = (
        (rng.random(shape) ** np.geomspace(0.1, 10, shape[1])[:, None] * 255).astype(np.uint8)
        for shape in ((*sides, channels) for sides in _TRIAL_SHAPES)
    )
    jobs = (ToDecode(image, Composite(n_bands=channels)) for image in shaded)
    with torch.random.fork_rng(devices=[]):
        found = list(inference.outputs((resize(job)[0] for job in jobs), 2, title=None))
    return b"".join(k.encode() + v.tobytes() for arrays in found for k, v in arrays.items())


@cache
def _software() -> bytes:
    """After an upgrade that mends a decoder, what the old one made must not be served."""
    digest, root = hashlib.sha256(), Path(__file__).parent.parent
    for package in _OWN_PACKAGES:
        for file in sorted((root / package).rglob("*.py")):
            digest.update(file.read_bytes())
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            digest.update(f"{library} {version(library)}".encode())
    return digest.digest()
