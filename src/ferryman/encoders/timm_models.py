"""timm's networks: by name, from its hub or from a folder, with their weights or a user's."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.weights import hub_is_reachable, load_weights, read_weights, unwrapped

_HUB, _FOLDER = "hf-hub:", "local-dir:"


@dataclass(frozen=True)
class TimmModel:
    """A loaded network. `architecture` can rebuild it without the hub or the folder."""

    module: Any
    architecture: dict[str, Any]
    n_classes: int  # Of the head that came with the weights, whether or not it was kept.


def load_timm(name: str, image_size: int | None, weights: Path | None, head: bool) -> TimmModel:
    name = name.replace("hf_hub:", _HUB)
    needs_hub = name.startswith(_HUB) or not (weights or name.startswith(_FOLDER))
    offline = needs_hub and not hub_is_reachable()
    if offline and name.startswith(_HUB):
        name, offline = f"{_FOLDER}{_cached(name.removeprefix(_HUB), 'config.json').parent}", False
    stated, arch, options = _configuration(name)
    n_classes = options.pop("num_classes", stated.get("num_classes", 0))
    if image_size and (stated.get("fixed_input_size") or _has_fixed_size(arch)):
        options["img_size"] = image_size
    if weights or name.startswith((_HUB, _FOLDER)):
        given = read_weights(weights) if weights else _stored_weights(name)
        given, n_classes, more = _shape_of(given, arch, options)
        options |= more
        if weights:
            module = timm.create_model(name, num_classes=n_classes, **options)
            load_weights(module, given, weights, f"timm:{name}")
        else:
            module = _loaded_whole(name, given, n_classes, options)
        del given  # A large network would otherwise be in memory three times.
        if not head:
            headless = timm.create_model(name, num_classes=0, **options)
            headless.load_state_dict(_fitting(module.state_dict(), headless), assign=True)
            module = headless
    else:
        extra: dict[str, Any] = {} if head else {"num_classes": 0}
        if offline and stated.get("hf_hub_id"):
            file = _cached(stated["hf_hub_id"], "model.safetensors", "pytorch_model.bin")
            extra["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
        module = timm.create_model(name, pretrained=True, **options, **extra)
    architecture = {"family": "timm", "name": arch, "options": options}
    return TimmModel(module.float().eval(), architecture, n_classes)


def _stored_weights(name: str) -> dict[str, Tensor]:
    if name.startswith(_FOLDER):
        return timm.models._hub.load_state_dict_from_path(name.removeprefix(_FOLDER))
    return timm.models.load_state_dict_from_hf(name.removeprefix(_HUB), weights_only=True)


def _loaded_whole(
    name: str, weights: dict[str, Tensor], n_classes: int, options: dict[str, Any]
) -> Any:
    """Load weights strictly. timm does so only if it has neither a head nor a stem to adapt."""
    overlay = {"source": "", "state_dict": weights, "num_classes": n_classes, "custom_load": False}
    overlay |= {"first_conv": None} if options.get("in_chans", 3) != 3 else {}
    try:
        module = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=overlay, num_classes=n_classes, **options
        )
    except RuntimeError as error:
        if "state_dict" not in str(error):
            raise
        fault = str(error).splitlines()[1].strip()[:200].rstrip(". ")
        raise FerrymanError(
            f"The weights of {name.partition(':')[2]} do not fit its architecture, part of which "
            f"would stay random ({fault}). Save the whole model again, or correct its config.json."
        ) from error
    module.pretrained_cfg.pop("state_dict", None)  # It would keep a second copy of the weights.
    return module


def stated_preprocessing(module: Any) -> Preprocessing:
    stated = timm.data.resolve_model_data_config(module)
    mean, std = ((*stated[key],) * (3 // len(stated[key]) or 1) for key in ("mean", "std"))
    return Preprocessing(
        image_size=stated["input_size"][-1],
        mean=mean,
        std=std,
        crop_share=stated["crop_pct"],
        interpolation=stated["interpolation"],
        squash=stated["crop_mode"] == "squash",
        pad=tuple(round(255 * each) for each in mean[:3])
        if stated["crop_mode"] == "border"
        else (),
    )


def stated_classes(module: Any, published: bool) -> list[str] | None:
    """Return a network's class names. Only `published` weights default to ImageNet's."""
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):
        return [str(names[key]) for key in sorted(names, key=int)]
    if names:
        return list(map(str, names))
    if published and (subset := timm.data.infer_imagenet_subset(module)):
        described = timm.data.ImageNetInfo(subset)
        names = [described.index_to_description(i) for i in range(described.num_classes())]
        if len(names) == 1_000:  # The caller renames the repeated names among these.
            return names
        counts, synsets = Counter(names), described.label_names()
        return [f"{n} ({s})" if counts[n] > 1 else n for n, s in zip(names, synsets, strict=True)]
    return None


def _configuration(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    """Return the weights' configuration, the architecture's name and its arguments."""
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
) -> tuple[dict[str, Tensor], int, dict[str, int]]:
    """Return the weights without prefixes, their number of classes and any unusual channels."""
    with torch.device("meta"):
        shell = timm.create_model(arch, **options)
    weights = unwrapped(weights, shell)

    def shape(role: str) -> tuple[int, ...]:
        layers = shell.pretrained_cfg.get(role)
        layer = layers[0] if isinstance(layers, tuple | list) else layers
        return tuple(getattr(weights.get(f"{layer}.weight"), "shape", ()))

    stem = shape("first_conv")
    # Some networks rearrange the pixels before their first convolution.
    usual = shell.state_dict().get(f"{shell.pretrained_cfg.get('first_conv')}.weight")
    changed = len(stem) == 4 and stem[1] != 3 and (usual is None or usual.shape[1] == 3)
    return weights, next(iter(shape("classifier")), 0), {"in_chans": stem[1]} if changed else {}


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
