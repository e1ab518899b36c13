"""A folder that transformers' `AutoModel` and `AutoImageProcessor` load."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.warnings import warn
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hf_models import TransformersBackbone, load_whole, quiet_transformers
from ferryman.encoders.hf_processors import preprocessing_of
from ferryman.models.export.folders import library_folder, own_encoder
from ferryman.models.export.graph import Exported


def write(module: Exported, out: Path) -> float:
    encoder = own_encoder(module, "hf")
    backbone: Any = encoder.backbone
    _fit_positions(backbone.model, encoder.preprocessing.image_size)
    with (
        quiet_transformers() as transformers,
        library_folder(out) as folder,
        torch.random.fork_rng(devices=[]),
    ):
        backbone.save_pretrained(folder)
        _processor(transformers, encoder.preprocessing).save_pretrained(folder)
        stated = preprocessing_of(transformers.AutoImageProcessor.from_pretrained(folder))
        if stated is None or encoder.preprocessing.pad:
            raise FerrymanError(
                f"No processor of transformers reproduces the preprocessing of {encoder.name}. "
                "Use --format torch or onnx."
            )
        model = load_whole(transformers.AutoModel, str(folder), str(out))
        again = TransformersBackbone(model, backbone.pooling)
        _warn_how_to_call(again, module, out)
        return module.difference(Encoder(again, encoder.width, stated, encoder.architecture, {}))


def _processor(transformers: Any, wanted: Preprocessing) -> Any:
    side, size = wanted.resized_side, wanted.image_size
    geometry = {
        "size": {"height": side, "width": side} if wanted.squash else {"shortest_edge": side},
        "crop_size": {"height": size, "width": size},
        "resample": Image.Resampling[wanted.interpolation.upper()].value,
    }
    colours = {"image_mean": list(wanted.mean), "image_std": list(wanted.std)}
    if wanted.bgr:
        return transformers.MobileViTImageProcessor(**geometry)
    return transformers.BitImageProcessor(**geometry, **colours)


@torch.no_grad()
def _fit_positions(model: Any, size: int) -> None:
    """Resize ViT's position embeddings, since it refuses other sizes than its configuration's."""
    if model.config.model_type in ("vit", "deit") and model.config.image_size != size:
        layer = model.embeddings
        others = layer.position_embeddings.shape[1] - layer.patch_embeddings.num_patches
        tokens = others + (size // model.config.patch_size) ** 2
        blank = torch.zeros(1, tokens, model.config.hidden_size)
        layer.position_embeddings.data = layer.interpolate_pos_encoding(blank, size, size)
        model.config.image_size = size


@torch.no_grad()
def _warn_how_to_call(backbone: TransformersBackbone, module: Exported, out: Path) -> None:
    if backbone.pooling:
        warn(f"{out} has no class token. The embedding is last_hidden_state.mean(dim=1).")
    elif getattr(backbone.model, "pooler", True) is None:
        warn(f"{out} has no pooler. The embedding is last_hidden_state[:, 0].")
    try:
        backbone.model(pixel_values=module.example(1))
    except (ValueError, RuntimeError):
        warn(
            f"At {module.shape[1]} px, call the model in {out} with interpolate_pos_encoding=True."
        )
