"""An encoder in a folder: `encoder.safetensors` and the `encoder.json` that describes it."""

import copy
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ferryman.core.atomic import write_bytes, write_json
from ferryman.core.encoder_files import DESCRIPTION_FILE, WEIGHTS_FILE
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.bands import BandGroups
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hf_models import TransformersBackbone
from ferryman.encoders.networks import Refiner, build_backbone, build_head, output_width
from ferryman.encoders.programs import Program, program_bytes
from ferryman.encoders.stages import Staged
from ferryman.encoders.weights import load_tensors

_BACKBONE, _STAGED, _HF_MODEL, _PROGRAM = "backbone.", "network.", "model.", "program"


def save_encoder(encoder: Encoder, folder: Path) -> None:
    write_bytes(folder / WEIGHTS_FILE, _weights_file(encoder))
    write_json(folder / DESCRIPTION_FILE, describe(encoder))


class Packed:
    """An encoder to pickle in its stored format. Unpickling gives the encoder itself.

    Programs and the models of transformers cannot all be pickled as they are.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (
            describe(self._encoder),
            _weights_file(self._encoder),
            self._encoder.name,
        )


def _unpacked(description: dict[str, Any], weights: bytes, name: str) -> Encoder:
    with torch.random.fork_rng(devices=[]):  # Building a network draws weights, only to drop them.
        encoder = from_description(description, safetensors.torch.load(weights), name).eval()
    encoder.name = name
    return encoder


def _weights_file(encoder: Encoder) -> bytes:
    weights = portable_weights(encoder)
    if encoder.architecture["family"] == "module":  # Its code is the user's, so its graph is kept.
        program = bytearray(_graph_of(encoder))
        weights = _beside_backbone(weights) | {
            _PROGRAM: torch.frombuffer(program, dtype=torch.uint8)
        }
    weights = {name: values.cpu().contiguous().clone() for name, values in weights.items()}
    return safetensors.torch.save(weights, {"format": str(FORMAT)})


def check_storable(encoder: Encoder) -> None:
    if encoder.architecture["family"] == "module":
        _graph_of(encoder)


def _graph_of(encoder: Encoder) -> bytes:
    shape = [3, *[encoder.preprocessing.image_size] * 2]
    return program_bytes(encoder.backbone, shape, encoder.name)


def portable_weights(encoder: Encoder) -> dict[str, Tensor]:
    """Return the state under names that do not depend on the version of a library."""
    weights = encoder.state_dict()
    if encoder.architecture["family"] != "hf":
        return weights
    staged = isinstance(encoder.backbone, Staged)
    network: Any = encoder.backbone.network if staged else encoder.backbone
    prefix = _BACKBONE + _STAGED * staged + _HF_MODEL
    return {prefix + k: w for k, w in network.published_weights().items()} | _beside_backbone(
        weights
    )


def describe(encoder: Encoder) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "architecture": encoder.architecture,
        "preprocessing": encoder.preprocessing.to_dict(),
        **encoder.origin,
    }


def from_description(
    description: dict[str, Any],
    weights: dict[str, Tensor],
    name: str,
    module: nn.Module | None = None,
) -> Encoder:
    """Rebuild an encoder. `module` is the user's own backbone, if any, and is copied."""
    origin = {key: value for key, value in description.items() if key != "format"}
    architecture = origin.pop("architecture")
    preprocessing = Preprocessing.from_dict(origin.pop("preprocessing"))
    backbone: nn.Module
    if _PROGRAM in weights:
        backbone = Program(weights[_PROGRAM].numpy().tobytes(), name)
    elif "stages" in architecture and module is None:
        network = _backbone(architecture, _under(_BACKBONE + _STAGED, weights), name, None)
        stages = architecture["stages"]
        backbone = Staged(network, stages["taps"], stages["last_mean"])
    else:
        backbone = _backbone(architecture, _under(_BACKBONE, weights), name, module)
    width = output_width(backbone, name, preprocessing.image_size)
    encoder = Encoder(backbone, width, preprocessing, architecture, origin)
    bands = BandGroups(**architecture["bands"]) if "bands" in architecture else None
    if bands is not None and bands.own_width:
        encoder.set_bands(bands)
    if "refiner" in architecture:
        refiner = Refiner(**architecture["refiner"])
        refiner.load_state_dict(_under("refiner.", weights))
        encoder.set_refiner(refiner)
    if "head" in architecture:
        head = build_head(**architecture["head"])
        head.load_state_dict(_under("head.", weights))
        encoder._set_head(head, architecture["head"], architecture.get("joined", 0.0))
    if bands is not None and not bands.own_width:
        encoder.set_bands(bands)
    encoder.centres = weights.get("centres")
    return encoder


def read_encoder(folder: Path, image_size: int | None) -> Encoder:
    description = read_versioned_json(folder / DESCRIPTION_FILE)
    try:
        if image_size:
            description["preprocessing"]["image_size"] = image_size
        weights = load_tensors(folder / WEIGHTS_FILE)
        return from_description(description, weights, str(folder)).eval()
    except (KeyError, TypeError, OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {WEIGHTS_FILE} or {DESCRIPTION_FILE} is damaged, or they do not belong "
            f"together ({cause_of(error)}). Restore both from the same run."
        ) from error


def _backbone(
    architecture: dict[str, Any], weights: dict[str, Tensor], name: str, module: nn.Module | None
) -> nn.Module:
    if architecture["family"] == "hf":
        config = copy.deepcopy(architecture["config"])
        return TransformersBackbone.restored(
            config, _under(_HF_MODEL, weights), name, architecture.get("pooling")
        )
    kind, _, place = architecture["name"].partition(":")
    if kind == "local-dir" and not Path(place, "config.json").is_file():
        raise FerrymanError(
            f"{name} names its architecture by the folder {place}, which no longer exists. Restore "
            f"that folder's config.json, or write the architecture's timm name into "
            f"{DESCRIPTION_FILE}."
        )
    backbone = build_backbone(architecture) if module is None else copy.deepcopy(module)
    backbone.load_state_dict(weights)
    return backbone


def _under(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): w for key, w in weights.items() if key.startswith(prefix)}


def _beside_backbone(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: values for key, values in weights.items() if not key.startswith(_BACKBONE)}
