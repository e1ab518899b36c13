"""Export an encoder to a folder that timm or transformers loads without Ferryman."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ferryman.core.atomic import atomic_folder
from ferryman.core.errors import FerrymanError
from ferryman.core.names import openable
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.warnings import warn
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hf_models import TransformersBackbone, load_whole, quiet_transformers
from ferryman.encoders.hf_processors import preprocessing_of
from ferryman.encoders.programs import copy_sharing_weights
from ferryman.models.export.graph import Exported
from ferryman.models.export.overwriting import LIBRARY_FILES

# These describe published weights, which the folder need not hold.
_STALE = ("test_input_size", "test_crop_pct", "tag", "label_names", "label_descriptions", "license")


def own_encoder(module: Exported, family: str) -> Encoder:
    """Return a copy of the encoder, or raise an error if that library cannot represent it."""
    encoder, remedy = module.encoder, "Use --format torch or onnx."
    if encoder is None or module.model:
        raise FerrymanError(f"--format {family} cannot store a fitted classifier. {remedy}")
    if encoder.architecture["family"] != family:
        raise FerrymanError(
            f"--format {family} does not support the architecture of {encoder.name}. {remedy}"
        )
    if encoder.bands is not None:
        raise FerrymanError(f"--format {family} cannot store more than three bands. {remedy}")
    if encoder.refiner:
        raise FerrymanError(
            f"--format {family} cannot store what `refine` added to {encoder.name}. {remedy}"
        )
    if encoder._joined:
        raise FerrymanError(
            f"--format {family} cannot store the head, which is part of the embeddings of "
            f"{encoder.name}. {remedy}"
        )
    if "stem" in encoder.architecture:
        raise FerrymanError(
            f"{encoder.name} has a stem for small images, which {family}'s "
            f"{encoder.architecture['name']} lacks. {remedy}"
        )
    return copy_sharing_weights(encoder)


@contextmanager
def library_folder(out: Path) -> Iterator[Path]:
    with atomic_folder(out, LIBRARY_FILES) as staged, openable(staged) as folder:
        yield folder


def write_timm(module: Exported, out: Path) -> float:
    """Write a folder for timm's `create_model`, which names it as local-dir:FOLDER."""
    import timm

    from ferryman.encoders.timm_models import stated_preprocessing

    encoder = own_encoder(module, "timm")
    backbone: Any = encoder.backbone.to(memory_format=torch.contiguous_format)
    wanted = encoder.preprocessing
    backbone.pretrained_cfg = {
        **{key: value for key, value in backbone.pretrained_cfg.items() if key not in _STALE},
        "num_classes": 0,
        "input_size": tuple(module.shape),
        "mean": wanted.mean,
        "std": wanted.std,
        "crop_pct": wanted.crop_share,
        "crop_mode": "squash" if wanted.squash else "border" if wanted.pad else "center",
        "interpolation": wanted.interpolation,
    }
    with library_folder(out) as folder, torch.random.fork_rng(devices=[]):
        options = encoder.architecture["options"]
        timm.models._hub.save_for_hf(backbone, folder, model_args=options, safe_serialization=True)
        again = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        read = Encoder(again, encoder.width, stated_preprocessing(again), encoder.architecture, {})
        return module.difference(read)


def write_hf(module: Exported, out: Path) -> float:
    """Write a folder that transformers' `AutoModel` and `AutoImageProcessor` load."""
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
        resized = layer.interpolate_pos_encoding(blank, size, size)
        layer.position_embeddings = torch.nn.Parameter(resized)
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
