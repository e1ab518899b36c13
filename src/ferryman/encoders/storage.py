"""An encoder in a folder: `encoder.safetensors` and the `encoder.json` that describes it."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ferryman.core.atomic import write_bytes, write_json
from ferryman.core.errors import FerrymanError, require_at_least
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hubs import load_published
from ferryman.encoders.networks import build_backbone, build_head, output_width

WEIGHTS_FILE, DESCRIPTION_FILE = "encoder.safetensors", "encoder.json"


def save_encoder(encoder: Encoder, folder: Path) -> None:
    weights = {name: w.cpu().contiguous().clone() for name, w in encoder.state_dict().items()}
    write_bytes(folder / WEIGHTS_FILE, safetensors.torch.save(weights, {"format": str(FORMAT)}))
    write_json(folder / DESCRIPTION_FILE, describe(encoder))


def describe(encoder: Encoder) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "architecture": encoder.architecture,
        "preprocessing": asdict(encoder.preprocessing),
        **encoder.origin,
    }


def from_description(
    description: dict[str, Any], weights: dict[str, torch.Tensor], name: str
) -> Encoder:
    origin = {key: value for key, value in description.items() if key != "format"}
    architecture, stored = origin.pop("architecture"), origin.pop("preprocessing")
    preprocessing = Preprocessing(**stored | {key: tuple(stored[key]) for key in ("mean", "std")})
    backbone = build_backbone(architecture)
    width = output_width(backbone, name, preprocessing.image_size)
    encoder = Encoder(backbone, width, preprocessing, architecture, origin)
    if "head" in architecture:
        encoder.head = build_head(**architecture["head"])
    encoder.centres = weights.get("centres")
    encoder.load_state_dict(weights)
    return encoder


def open_encoder(spec: str | os.PathLike[str], image_size: int | None = None) -> Encoder:
    require_at_least("--image-size", image_size, 8)
    spec = os.fspath(spec)
    with torch.random.fork_rng(devices=[]):  # Building a network draws weights, only to drop them.
        if spec.startswith(("timm:", "hf:")):
            encoder = load_published(spec, image_size)
        else:
            encoder = _from_folder(Path(spec), image_size)
    encoder.name = spec
    return encoder.eval()


def _from_folder(folder: Path, image_size: int | None) -> Encoder:
    if not (folder / DESCRIPTION_FILE).is_file():
        raise FerrymanError(
            f"{folder} is not an encoder: it has no {DESCRIPTION_FILE}. Pass a run folder, "
            "timm:NAME (as in timm:resnet18.a1_in1k) or hf:NAME (as in hf:facebook/dinov2-small)."
        )
    description = read_versioned_json(folder / DESCRIPTION_FILE)
    try:
        if image_size:
            description["preprocessing"]["image_size"] = image_size
        weights = safetensors.torch.load_file(folder / WEIGHTS_FILE)
        return from_description(description, weights, str(folder))
    except (KeyError, TypeError, OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {WEIGHTS_FILE} or {DESCRIPTION_FILE} is damaged, or they do not belong "
            f"together ({str(error)[:200]}). Restore both from one run."
        ) from error
