"""Write a network that is someone's code as a `.pt2` file, which runs without that code."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT
from ferryman.core.preprocessing import Preprocessing
from ferryman.embedding.module_network import ModuleNetwork, Tapped
from ferryman.embedding.network import Role
from ferryman.encoders.programs import program_bytes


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
        self, feature_module: Tapped, wanted: Preprocessing, channels: int, scores: bool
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
