"""timm's networks: by name, from its hub or from a folder, with their weights or a user's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.hubs import hub_answers
from ferryman.encoders.weight_files import load_weights, read_weights, unwrapped

_HUB, _FOLDER = "hf-hub:", "local-dir:"


@dataclass(frozen=True)
class TimmModel:
    """`architecture` builds the same network again, without the hub or the folder."""

    module: Any
    architecture: dict[str, Any]
    n_classes: int  # Of the head that came with the weights, whether or not it was kept.


def load_timm(name: str, image_size: int | None, weights: Path | None, head: bool) -> TimmModel:
    name = name.replace("hf_hub:", _HUB)
    needs_hub = name.startswith(_HUB) or not (weights or name.startswith(_FOLDER))
    offline = needs_hub and not hub_answers()
    if offline and name.startswith(_HUB):
        name, offline = f"{_FOLDER}{_cached(name.removeprefix(_HUB), 'config.json').parent}", False
    stated, arch, options = _configuration(name)
    n_classes = options.pop("num_classes", stated.get("num_classes", 0))
    if image_size and (stated.get("fixed_input_size") or _has_fixed_size(arch)):
        options["img_size"] = image_size
    if weights:
        given = read_weights(weights)
        n_classes, more = _shape_of(given, arch, options)
        options |= more
        module = timm.create_model(name, num_classes=n_classes, **options)
        load_weights(module, given, weights, f"timm:{name}")
        if not head:
            headless = timm.create_model(name, num_classes=0, **options)
            headless.load_state_dict(_fitting(module.state_dict(), headless))
            module = headless
    else:
        extra: dict[str, Any] = {} if head else {"num_classes": 0}
        if offline and stated.get("hf_hub_id"):
            file = _cached(stated["hf_hub_id"], "model.safetensors", "pytorch_model.bin")
            extra["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
        module = timm.create_model(name, pretrained=True, **options, **extra)
    architecture = {"family": "timm", "name": arch, "options": options}
    return TimmModel(module.float().eval(), architecture, n_classes)


def stated_preprocessing(module: Any) -> Preprocessing:
    stated = timm.data.resolve_model_data_config(module)
    return Preprocessing(
        image_size=stated["input_size"][-1],
        mean=(*stated["mean"],) * (3 // len(stated["mean"]) or 1),
        std=(*stated["std"],) * (3 // len(stated["std"]) or 1),
        crop_share=min(1.0, stated["crop_pct"]),
        interpolation=stated["interpolation"],
        squash=stated["crop_mode"] == "squash",
    )


def stated_classes(module: Any, published: bool) -> list[str] | None:
    """ImageNet's classes go unsaid, but only `published` weights can be taken to have them."""
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return [str(names[key]) for key in sorted(names, key=int)]
    if names:
        return list(map(str, names))
    if published and (subset := timm.data.infer_imagenet_subset(module)):
        described = timm.data.ImageNetInfo(subset)
        return [described.index_to_description(i) for i in range(described.num_classes())]
    return None


def _configuration(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """What is stated of the weights, the architecture's name, and its arguments."""
    if name.startswith(_FOLDER):
        return timm.models._hub.load_model_config_from_path(name.removeprefix(_FOLDER))
    if name.startswith(_HUB):
        return timm.models.load_model_config_from_hf(name.removeprefix(_HUB))
    if not timm.is_model(name):
        raise ValueError("timm has no such architecture")
    stated = timm.get_pretrained_cfg(name)
    return stated.to_dict() if stated else {}, name, {}


def _has_fixed_size(arch: str) -> bool:
    return bool(getattr(timm.get_pretrained_cfg(arch), "fixed_input_size", False))


def _shape_of(
    weights: dict[str, Tensor], arch: str, options: dict[str, Any]
) -> tuple[int, dict[str, int]]:
    """The number of classes that the weights have, and the channels if those are not three."""
    with torch.device("meta"):
        shell = timm.create_model(arch, **options)
    weights = unwrapped(weights, shell)

    def shape(role: str) -> tuple[int, ...]:
        layers = shell.pretrained_cfg.get(role)
        layer = layers[0] if isinstance(layers, tuple | list) else layers
        return tuple(getattr(weights.get(f"{layer}.weight"), "shape", ()))

    grey = shape("first_conv")[1:2] == (1,)
    return next(iter(shape("classifier")), 0), {"in_chans": 1} if grey else {}


def _fitting(weights: dict[str, Tensor], module: Any) -> dict[str, Tensor]:
    return {key: weights[key] for key in module.state_dict()}


def _cached(repository: str, *files: str) -> Path:
    from huggingface_hub import try_to_load_from_cache

    for file in files:
        if isinstance(found := try_to_load_from_cache(repository.rstrip("/"), file), str):
            return Path(found)
    raise FerrymanError(
        f"{repository} could not be loaded: it has not been downloaded yet. Check that "
        "huggingface.co can be reached, or name a folder that holds it."
    )
