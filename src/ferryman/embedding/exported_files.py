"""Exported networks: the metadata in ONNX and `.pt2` files, and opening and writing `.pt2`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT
from ferryman.core.preprocessing import Preprocessing
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.input_format import InputFormat, input_format
from ferryman.embedding.module_network import FeatureModule, ModuleNetwork
from ferryman.embedding.network import Network, NetworkSpec, NoClassifierError, Role
from ferryman.embedding.outputs import class_names, training_mode_error
from ferryman.encoders.programs import Program, program_bytes

_CLASS_KEYS = ("class_names", "classes", "names", "labels", "id2label")


def exported_format(
    spec: NetworkSpec,
    role: Role,
    metadata: Mapping[str, Any],
    shape: Sequence[int | None],
    takes_bytes: bool,
) -> InputFormat:
    """Decide the input of an exported network. `shape` is (batch, channels, height, width)."""
    if len(shape) != 4:
        raise FerrymanError(
            f"{spec.name} takes a {len(shape)}-dimensional input, not a batch of images. Pass a "
            "network for images, or the model folder that it was exported from."
        )
    if not _is_ours(metadata):
        return input_format(spec.as_published(role), None, shape[1:], takes_bytes=takes_bytes)
    stated = Preprocessing.from_dict(metadata["preprocessing"])
    count = 3 if shape[1] in (None, 1) else int(shape[1] or 3)
    normalised_inside = replace(stated, mean=(0.0,) * count, std=(1.0,) * count, bgr=False)
    format = input_format(spec, normalised_inside, shape[1:])
    if isinstance(format.resize, NetworkInput):  # JPEGs are decoded as for the folder itself.
        return replace(format, resize=replace(format.resize, draft=True))
    return format


def exported_classes(
    spec: NetworkSpec, metadata: Mapping[str, Any], role: Role
) -> list[str] | None:
    if "format" in metadata and (task := metadata.get("task")) in ("defects", "tags"):
        raise FerrymanError(
            f"{spec.name} is an exported model for {task}, which is meant for other programs. "
            "Pass the model's folder."
        )
    stated = [metadata[key] for key in _CLASS_KEYS if isinstance(metadata.get(key), list | dict)]
    if role is Role.MODEL and _is_ours(metadata) and not stated:
        raise NoClassifierError(spec.name)
    return class_names(spec.classes) or class_names(next(iter(stated), None), spec.name)


def _is_ours(metadata: Mapping[str, Any]) -> bool:
    stated = metadata.get("preprocessing")
    return "format" in metadata and isinstance(stated, dict) and "crop_share" in stated


def open_program(spec: NetworkSpec, role: Role) -> Network | None:
    """Open a `.pt2` file, or return None if the spec names another kind of network."""
    path = Path(spec.text)
    if path.suffix.lower() != ".pt2" or not path.is_file():
        return None
    spec.refuse_weights()
    program = Program(path, spec.name)
    if program.is_in_training_mode:
        raise training_mode_error(spec.name)
    format = exported_format(
        spec, role, program.metadata, program.shape, program.dtype == torch.uint8
    )
    names = exported_classes(spec, program.metadata, role)
    module = _NamedOutputs(program) if len(program.metadata.get("outputs", ())) > 1 else program
    return ModuleNetwork(
        spec, role, module.eval(), format, names, False, program.batch_sizes, program.dtype
    )


class _NamedOutputs(nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program

    def forward(self, images: Tensor) -> dict[str, Any]:
        return dict(zip(self.program.metadata["outputs"], self.program(images), strict=True))


def freeze(network: ModuleNetwork, classes: list[str] | None, path: Path) -> None:
    """Write a user's module as a `.pt2` file, which runs without the user's code.

    Like a file from `export`, it states its preprocessing and normalises its own input.
    """
    if (wanted := network.preprocessing) is None:
        raise FerrymanError(
            f"The preprocessing of {network.name} is code, which cannot be stored. Give "
            "image_size, mean and std instead."
        )
    height, width, channels = network.resize(np.zeros((64, 64, 3), np.uint8))[0].shape
    channels = channels if channels == 1 else len(wanted.mean)
    module = _Standalone(network.feature_module, wanted, channels, network.role is Role.MODEL)
    with torch.no_grad():
        outputs = [*module.named(torch.zeros(2, channels, height, width))]
    stated = {"format": FORMAT, "preprocessing": wanted.to_dict(), "outputs": outputs}
    stated |= {"class_names": classes} if classes and module.scores else {}
    write_bytes(path, program_bytes(module, [channels, height, width], network.name, stated))


class _Standalone(nn.Module):
    def __init__(
        self, feature_module: FeatureModule, wanted: Preprocessing, channels: int, scores: bool
    ) -> None:
        super().__init__()
        self.feature_module, self.bgr, self.scores = feature_module, wanted.bgr, scores
        self.mean, self.std = (
            nn.Buffer(torch.tensor(each[:channels]).view(-1, 1, 1))
            for each in (wanted.mean, wanted.std)
        )

    def named(self, images: Tensor) -> dict[str, Tensor]:
        images = (images - self.mean) / self.std
        images = images.flip(1) if self.bgr else images
        if not self.scores:
            return {"embeddings": self.feature_module(images)}
        features, scores, _ = self.feature_module.read(images)
        return ({} if features is None else {"embeddings": features}) | {"logits": scores}

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(images).values())
