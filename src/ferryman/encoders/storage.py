"""An encoder in a folder: `encoder.safetensors` and the `encoder.json` that describes it."""

import os
from dataclasses import asdict, replace
from pathlib import Path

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
    description = {
        "format": FORMAT,
        "architecture": encoder.architecture,
        "preprocessing": asdict(encoder.preprocessing),
        **encoder.origin,
    }
    write_json(folder / DESCRIPTION_FILE, description)


def open_encoder(spec: str | os.PathLike[str], image_size: int | None = None) -> Encoder:
    require_at_least("--image-size", image_size, 8)
    with torch.random.fork_rng(devices=[]):  # Building a network draws weights, only to drop them.
        if str(spec).startswith(("timm:", "hf:")):
            encoder = load_published(str(spec), image_size)
        else:
            encoder = _from_folder(Path(spec), image_size)
    encoder.name = str(spec)
    return encoder.eval()


def _from_folder(folder: Path, image_size: int | None) -> Encoder:
    if not (folder / DESCRIPTION_FILE).is_file():
        raise FerrymanError(
            f"{folder} is not an encoder: it has no {DESCRIPTION_FILE}. Pass a run folder, "
            "timm:NAME (as in timm:resnet18.a1_in1k) or hf:NAME (as in hf:facebook/dinov2-small)."
        )
    origin = read_versioned_json(folder / DESCRIPTION_FILE)
    del origin["format"]
    try:
        architecture = origin.pop("architecture")
        stored = origin.pop("preprocessing")
        preprocessing = Preprocessing(**stored | {k: tuple(stored[k]) for k in ("mean", "std")})
        preprocessing = replace(preprocessing, image_size=image_size or preprocessing.image_size)
        backbone = build_backbone(architecture)
        width = output_width(backbone, str(folder), preprocessing.image_size)
        encoder = Encoder(backbone, width, preprocessing, architecture, origin)
        if "head" in architecture:
            encoder.head = build_head(architecture["head"])
        weights = safetensors.torch.load_file(folder / WEIGHTS_FILE)
        encoder.centres = weights.get("centres")
        encoder.load_state_dict(weights)
    except (KeyError, TypeError, OSError, RuntimeError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {WEIGHTS_FILE} or {DESCRIPTION_FILE} is damaged, or they do not belong "
            f"together ({str(error)[:200]}). Restore both from one run."
        ) from error
    return encoder
