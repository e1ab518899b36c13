"""Hugging Face models: `hf:NAME`, a folder that transformers saved, or a model in memory."""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import WHOLE
from ferryman.embedding.encoder_network import around_encoder
from ferryman.embedding.input_format import InputFormat, input_format
from ferryman.embedding.module_network import ModuleNetwork, first_channels
from ferryman.embedding.network import (
    MultiLabelError,
    Network,
    NetworkSpec,
    NoClassifierError,
    Role,
    warn_of_unused_head,
)
from ferryman.embedding.outputs import class_names
from ferryman.encoders import hf_models
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.hf_processors import (
    Processing,
    colours_stated_by,
    preprocessing_of,
    squashing_like,
)
from ferryman.encoders.networks import output_width
from ferryman.encoders.weights import failure_explained, hub_is_reachable


def open_hf(spec: NetworkSpec, role: Role) -> Network | None:
    """Open a Hugging Face model, or return None if the spec names another kind of network."""
    in_memory = hasattr(spec.what, "save_pretrained") and isinstance(spec.what, nn.Module)
    is_folder = bool(spec.text) and Path(spec.text, "config.json").is_file()
    if not (in_memory or is_folder or spec.text.startswith("hf:")):
        return None
    spec.refuse_weights()
    with hf_models.quiet_transformers() as transformers, failure_explained(spec.name):
        model, processor = (_copied if in_memory else _loaded)(transformers, spec, role)
        format = _format(spec.as_published(role), model, processor)
    if role is Role.MODEL:
        _require_a_classifier(model.config, spec)
        names = class_names(spec.classes) or _stated_classes(model.config)
        return ModuleNetwork(spec, role, _Logits(model).eval(), format, names)
    backbone = hf_models.TransformersBackbone(model).eval()
    if format.preprocessing is None or first_channels(model):
        network = ModuleNetwork(spec, role, backbone, format)
        backbone.choose_pooling(network.example())
        return network
    width = output_width(backbone, spec.name, format.preprocessing.image_size)
    backbone.choose_pooling(torch.zeros(1, 3, *[format.preprocessing.image_size] * 2))
    _check_repeatable(backbone, format.preprocessing.image_size, spec.name)
    name = spec.name.removeprefix("hf:")
    architecture = {"family": "hf", "name": name, "config": model.config.to_dict()}
    architecture |= {"pooling": backbone.pooling} if backbone.pooling else {}
    origin = {"method": None, "init": spec.name}
    encoder = Encoder(backbone, width, format.preprocessing, architecture, origin)
    encoder.name = spec.name
    return around_encoder(encoder, spec, role)


def _require_a_classifier(config: Any, spec: NetworkSpec) -> None:
    if config.problem_type == "regression":
        raise NoClassifierError(spec.name, "it predicts numbers (its problem_type is regression)")
    is_multi_label = config.problem_type == "multi_label_classification" and config.num_labels > 1
    if is_multi_label and not spec.multi_label:
        raise MultiLabelError(spec.name)


class _Logits(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.options = model, hf_models.resizing_options(model)

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self.options).logits


def _loaded(transformers: Any, spec: NetworkSpec, role: Role) -> tuple[Any, Any]:
    source = spec.text.removeprefix("hf:")
    is_folder = Path(source).is_dir()
    place = {"local_files_only": is_folder or not hub_is_reachable()}
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **place)
    classifies = any("ForImageClassification" in name for name in config.architectures or ())
    if role is Role.MODEL and not classifies:
        raise NoClassifierError(spec.name)
    if role is Role.ENCODER and classifies and (is_folder or config.num_labels != 1000):
        warn_of_unused_head(spec.name)
    # The class that was saved, since the automatic choice may have other heads, as DeiT's does.
    saved = getattr(transformers, config.architectures[0], None) if classifies else None
    classifier = saved or transformers.AutoModelForImageClassification
    loader = classifier if role is Role.MODEL else transformers.AutoModel
    model = hf_models.load_whole(loader, source, spec.name, **place)
    return model, _processor(transformers, source, place)


def _processor(transformers: Any, source: str, place: dict[str, bool]) -> Any:
    stated = ("preprocessor_config.json", "processor_config.json")
    if Path(source).is_dir() and not any(Path(source, file).is_file() for file in stated):
        return None
    return transformers.AutoImageProcessor.from_pretrained(source, trust_remote_code=False, **place)


def _copied(transformers: Any, spec: NetworkSpec, role: Role) -> tuple[Any, Any]:
    model, processor = copy.deepcopy(spec.what).cpu().float().eval(), None
    if role is Role.MODEL and "ForImageClassification" not in type(model).__name__:
        raise NoClassifierError(spec.name)
    with suppress(OSError, ValueError):  # It need not have come from a folder or the hub.
        if model.name_or_path:
            processor = _processor(transformers, model.name_or_path, {"local_files_only": True})
    return model if role is Role.MODEL else _backbone_of(model), processor


def _backbone_of(model: Any) -> Any:
    return getattr(model, "vision_model", model.base_model)


def _format(spec: NetworkSpec, model: Any, processor: Any) -> InputFormat:
    channels = first_channels(model)
    if processor is None:
        side = getattr(model.config, "image_size", None)
        side = side if isinstance(side, int) and not (spec.image_size or spec.transform) else None
        return input_format(spec, None, (channels, side, side))
    if channels not in (None, 1):
        side = getattr(model.config, "image_size", None) if spec.image_size is None else None
        return input_format(spec, colours_stated_by(processor), (channels, side, side))
    process = Processing(processor, grey=bool(channels))
    stated = None if channels else preprocessing_of(processor)
    if stated is None and spec.resize == WHOLE:
        stated = squashing_like(process)
        spec = spec if stated else replace(spec, resize=None)
    return input_format(spec, stated, (channels, None, None), process)


def _stated_classes(config: Any) -> list[str] | None:
    unnamed = all(name == f"LABEL_{number}" for number, name in config.id2label.items())
    return None if unnamed or config.num_labels < 2 else class_names(config.id2label, "id2label")


@torch.no_grad()
def _check_repeatable(backbone: nn.Module, size: int, name: str) -> None:
    image = torch.rand(1, 3, size, size)
    if not torch.allclose(backbone(image), backbone(image), atol=1e-5, equal_nan=True):
        raise FerrymanError(
            f"{name} embeds the same image differently each time. Choose another model."
        )
