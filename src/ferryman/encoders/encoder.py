"""A backbone together with its normalisation and, after pretraining, its head."""

import hashlib
import json
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing

LAYERS = ("backbone", "head")


class Encoder(nn.Module):
    """Maps RGB images (N, 3, H, W), `uint8` or float in [0, 1], to embeddings (N, `width`).

    `preprocessing` says how to resize them first. Normalisation happens inside.
    """

    mean: Tensor
    std: Tensor
    centres: Tensor | None

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        preprocessing: Preprocessing,
        architecture: dict[str, Any],
        origin: dict[str, Any],
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.name = architecture["name"]
        self.head: nn.Module | None = None
        self.width = width
        self.preprocessing = preprocessing
        self.architecture = architecture  # Enough to build the same network again.
        self.origin = origin  # How the weights came to be.
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)
        self.register_buffer("centres", None)

    def forward(self, images: Tensor) -> Tensor:
        return self.backbone(self._normalised(images))

    def _normalised(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = images / 255
        mean, std = self.mean, self.std
        if images.is_cpu and images.stride(1) == 1:  # A CPU vectorises over a row, not 3 channels.
            mean, std = (
                each.expand(1, 3, 1, images.shape[3]).contiguous(memory_format=torch.channels_last)
                for each in (mean, std)
            )
        return (images - mean).div_(std)

    def project(self, features: Tensor) -> Tensor:
        """The head's output for the backbone's. After DM it lies on the reference's sphere."""
        if self.head is None:
            raise FerrymanError(
                "This encoder has no head, since Ferryman did not pretrain it. "
                "Use --layer backbone."
            )
        projected = self.head(features)
        if self.centres is None:
            return projected
        return nn.functional.normalize(projected, dim=1) * self.centres[0].norm()

    def fingerprint(self, layer: str = "backbone") -> str:
        """Equal exactly when the weights, the preprocessing and the layer are."""
        digest = hashlib.sha256(json.dumps([layer, asdict(self.preprocessing)]).encode())
        for module in (self.backbone, self.head if layer == "head" else None):
            # Libraries rename and reorder weights between versions, so neither may matter.
            weights = module.state_dict().values() if module is not None else ()
            for piece in sorted(map(_digest, weights)):
                digest.update(piece)
        return digest.hexdigest()[:16]


def _digest(weights: Tensor) -> bytes:
    return hashlib.sha256(weights.cpu().float().contiguous().numpy().tobytes()).digest()
