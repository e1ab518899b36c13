"""timm's networks: `timm:NAME`, `hf:timm/NAME`, a folder that timm saved, or a module of timm's."""

import copy
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ferryman.core.preprocessing import Preprocessing
from ferryman.core.warnings import warn
from ferryman.embedding.encoder_network import around_encoder
from ferryman.embedding.input_format import described, input_format, numbers, overridden_by
from ferryman.embedding.module_network import ModuleNetwork, first_channels
from ferryman.embedding.network import (
    Network,
    NetworkSpec,
    NoClassifierError,
    Role,
    warn_of_unused_head,
)
from ferryman.embedding.outputs import class_names, disambiguated
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import output_width
from ferryman.encoders.weights import failure_explained, load_weights, read_weights


def open_timm(spec: NetworkSpec, role: Role) -> Network | None:
    """Open a timm network, or return None if the spec names another kind of network."""
    if isinstance(getattr(spec.what, "pretrained_cfg", None), dict):
        module = copy.deepcopy(spec.what).cpu().float().eval()
        if file := spec.weights_file:
            load_weights(module, read_weights(file), file, type(module).__name__)
        return _module_network(module, spec, role, states_preprocessing=False)
    if (name := _timm_name(spec.text)) is None:
        return None
    from ferryman.encoders.timm_models import load_timm, stated_preprocessing

    with failure_explained(spec.text):
        loaded = load_timm(name, spec.image_size, spec.weights_file, head=role is Role.MODEL)
    own_config = ":" in name
    if (
        role is Role.ENCODER
        and loaded.n_classes
        and (spec.weights or name.startswith("local-dir:"))
    ):
        warn_of_unused_head(spec.name)
    stated = stated_preprocessing(loaded.module)
    channels, height, width = _input_shape(loaded.module)
    states_preprocessing = own_config or spec.weights is None
    if role is Role.MODEL or channels != 3 or height != width:
        return _module_network(loaded.module, spec, role, states_preprocessing)
    if not states_preprocessing:
        stated = _assumed(spec.as_published(role), stated)
    stated = overridden_by(spec.as_published(role), stated)
    size = output_width(loaded.module, spec.name, stated.image_size)
    origin = {"method": None, "init": spec.name}
    encoder = Encoder(loaded.module, size, stated, loaded.architecture, origin)
    encoder.name = spec.name
    return around_encoder(encoder, spec, role)


def _timm_name(text: str) -> str | None:
    if text.startswith("timm:"):
        text = text.removeprefix("timm:")
        return f"local-dir:{text}" if _is_timm_folder(text) else text
    if _is_timm_folder(place := text.removeprefix("hf:")):
        return f"local-dir:{place}"
    return f"hf-hub:{place}" if text.startswith("hf:timm/") and not Path(place).is_dir() else None


def _is_timm_folder(place: str) -> bool:
    with suppress(OSError, ValueError, TypeError):
        return bool(place) and "architecture" in json.loads(Path(place, "config.json").read_bytes())
    return False


def _module_network(
    module: Any, spec: NetworkSpec, role: Role, states_preprocessing: bool
) -> Network:
    import timm

    from ferryman.encoders.timm_models import stated_classes, stated_preprocessing

    has_head = bool(getattr(module, "num_classes", 0))
    if role is Role.MODEL and not has_head:
        raise NoClassifierError(spec.name)
    stated, own = stated_preprocessing(module), None
    channels, height, width = _input_shape(module)
    if not states_preprocessing:
        stated = _assumed(spec.as_published(role), stated)
    if channels == 3 and role is Role.MODEL:  # An encoder's must be one that can be stored.
        own = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    shape = (channels, height, width) if height != width else (channels, None, None)
    own_names = stated_classes(module, states_preprocessing)
    names = class_names(spec.classes) or (own_names and disambiguated(own_names))
    return ModuleNetwork(
        spec,
        role,
        module,
        input_format(spec.as_published(role), stated, shape, own),
        names if has_head else None,
        has_head,
    )


def _assumed(spec: NetworkSpec, usual: Preprocessing) -> Preprocessing:
    """Assume the architecture's usual preprocessing for a user's own weights, and warn of it."""
    if spec.transform is not None:
        return usual
    if spec.image_size:
        usual = replace(usual, crop_share=1.0, interpolation="bilinear", squash=False, pad=())
    wanted = overridden_by(spec, usual)
    warn(
        f"{spec.name} does not state its preprocessing. Assumed: {described(wanted)}, with "
        f"--mean {numbers(wanted.mean)} --std {numbers(wanted.std)}. Give --image-size, --resize, "
        "--mean and --std if it was trained differently."
    )
    return usual


def _input_shape(module: Any) -> tuple[int, int, int]:
    import timm

    _, height, width = timm.data.resolve_model_data_config(module)["input_size"]
    return getattr(module, "in_chans", first_channels(module)) or 3, height, width
