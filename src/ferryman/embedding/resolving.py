"""The one function that turns whatever a user names into a `Network`."""

from pathlib import Path

import torch

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, require_at_least
from ferryman.embedding.banded_network import for_channels
from ferryman.embedding.encoder_network import origin_of
from ferryman.embedding.kinds import (
    from_hf,
    from_module,
    from_onnx,
    from_program,
    from_timm,
    stored,
)
from ferryman.embedding.network import Network, NetworkSpec, Role

# The first that recognises it wins, so plain modules come last.
_KINDS = (stored, from_timm, from_hf, from_onnx, from_program, from_module)
_WEIGHT_FILES = (".pth", ".pt", ".ckpt", ".bin", ".safetensors")
_CHOICES = {
    Role.ENCODER: (
        "is not an encoder: it has no encoder.json",
        "a run folder, timm:NAME (as in timm:resnet18.a1_in1k), hf:NAME (as in "
        "hf:facebook/dinov2-small), or an .onnx or .pt2 file",
    ),
    Role.MODEL: (
        "is not a model: it has no model.json",
        "a folder from `fit`, a supervised run, an .onnx or .pt2 file, hf:NAME or timm:NAME",
    ),
}


def resolve(spec: NetworkSpec, role: Role) -> Network:
    require_at_least("--image-size", spec.image_size, 8)
    with torch.random.fork_rng(devices=[]):  # Building a network draws weights, only to drop them.
        for kind in _KINDS:
            if (network := kind.open_network(spec, role)) is not None:
                # A run takes as many bands as it was made for, unless images are to differ.
                usual = Composite.of(origin_of(network).get("data", {})).channels
                channels = spec.channels or max(usual, network.channels)
                return for_channels(network, channels) if role is Role.ENCODER else network
    raise FerrymanError(_refusal(spec, role))


def _refusal(spec: NetworkSpec, role: Role) -> str:
    lacking, choices = _CHOICES[role]
    path = Path(spec.text)
    if not spec.text:
        return f"{role.value} is a {spec.name}. Pass a torch module, {choices}."
    if not path.exists():
        return f"{role.value} {path} does not exist. Pass {choices}."
    if path.is_dir():
        return f"{path} {lacking}. Pass {choices}."
    if path.suffix.lower() in _WEIGHT_FILES:
        return (
            f"{path} does not say which network its weights are for. Pass --model "
            f"timm:ARCHITECTURE --weights {path}, export the network as .onnx or .pt2, or give "
            "the module to ferryman.load_network."
        )
    if path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        return f"{path} is a pickle, which is never loaded. Load it in Python, and pass the object."
    return f"{role.value} {path} is of no known kind. Pass {choices}."
