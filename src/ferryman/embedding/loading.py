"""Load whatever network a user names: a folder, a published model, a file or a module."""

import copy
from pathlib import Path

import torch
from torch import nn

from ferryman.core.composite import Composite
from ferryman.core.encoder_files import DESCRIPTION_FILE
from ferryman.core.errors import FerrymanError, cause_of, require_at_least
from ferryman.embedding.encoder_network import around_encoder, for_channels, origin_of
from ferryman.embedding.exported_files import open_program
from ferryman.embedding.hf_network import open_hf
from ferryman.embedding.input_format import input_format
from ferryman.embedding.module_network import ModuleNetwork, first_channels
from ferryman.embedding.network import Network, NetworkSpec, Role
from ferryman.embedding.onnx_network import open_onnx
from ferryman.embedding.outputs import class_names
from ferryman.embedding.timm_network import open_timm
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import read_encoder
from ferryman.encoders.weights import load_weights, read_weights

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
    """Load the network that a spec names, as an encoder or as a model."""
    require_at_least("--image-size", spec.image_size, 8)
    with torch.random.fork_rng(devices=[]):  # Building a network draws weights, only to drop them.
        # The first that recognises the spec opens it, so plain modules come last.
        for opener in (_open_encoder, open_timm, open_hf, open_onnx, open_program, _open_module):
            if (network := opener(spec, role)) is not None:
                # A run takes as many bands as it was made for, unless the spec says otherwise.
                usual = Composite.of(origin_of(network).get("data", {})).channels
                channels = spec.channels or max(usual, network.channels)
                return for_channels(network, channels) if role is Role.ENCODER else network
    raise FerrymanError(_refusal(spec, role))


def _refusal(spec: NetworkSpec, role: Role) -> str:
    lacking, choices = _CHOICES[role]
    path = Path(spec.text)
    if not spec.text:
        return f"{role.value} is of type {spec.name}. Pass a torch module, {choices}."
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
    return f"{role.value} {path} is not a kind of network that Ferryman reads. Pass {choices}."


def _open_encoder(spec: NetworkSpec, role: Role) -> Network | None:
    """Open the encoder of a run or a model folder, or one that `load_encoder` returned."""
    if isinstance(spec.what, Encoder):
        encoder = copy.deepcopy(spec.what).cpu()
    elif spec.text and Path(spec.text, DESCRIPTION_FILE).is_file():
        encoder = read_encoder(Path(spec.text), spec.image_size)
        encoder.name = spec.text
    else:
        return None
    spec.refuse_weights()
    encoder.set_preprocessing(encoder.preprocessing.with_resize(spec.resize))
    return around_encoder(encoder, spec, role)


def _open_module(spec: NetworkSpec, role: Role) -> Network | None:
    if not isinstance(given := spec.what, nn.Module):
        return None
    if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
        given = given.module
    try:
        # A copy, so that the user's module keeps its mode and its device.
        module = copy.deepcopy(getattr(given, "_orig_mod", given)).cpu().float().eval()
    except Exception as error:  # It is the user's code.
        raise FerrymanError(
            f"{spec.name} cannot be copied ({cause_of(error)}). Remove any tensors that it keeps "
            "from its last call, or export it with torch.export and pass the .pt2 file."
        ) from error
    if file := spec.weights_file:
        load_weights(module, read_weights(file), file, type(module).__name__)
    stated = (getattr(module, key, None) for key in ("class_names", "classes"))
    own = next((names for names in stated if isinstance(names, list | tuple)), None)
    names = class_names(spec.classes) or class_names(own, spec.name)
    format = input_format(spec.as_published(role), shape=(first_channels(module), None, None))
    return ModuleNetwork(spec, role, module, format, names)
