"""Run an encoder over batches of pixels."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from ferryman.encoders.devices import full_float32
from ferryman.encoders.encoder import Encoder


class Embedder:
    """Embeds in float32 on every device, so that stored embeddings stay comparable."""

    def __init__(self, encoder: Encoder, layer: str, device: torch.device) -> None:
        self.encoder = copy.deepcopy(encoder).eval()
        self.encoder.backbone = _with_norms_folded(self.encoder.backbone)
        self.encoder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.layer = layer
        self.device = device
        # A CPU is quickest when a batch's activations stay in its cache.
        batch_pixels = 2**19 if device.type == "cpu" else 2**23
        self.batch_size = max(1, min(1024, batch_pixels // encoder.preprocessing.image_size**2))

    @torch.inference_mode()
    @full_float32()
    def __call__(self, images: Tensor, parts: bool = False) -> dict[str, np.ndarray]:
        """The `embeddings`, and with `parts` each image's `part` if the encoder has a reference."""
        features = self.encoder(images)
        arrays = {"embeddings": features}
        if self.layer == "head":
            arrays["embeddings"] = self.encoder.project(features)
        if parts and self.encoder.centres is not None:
            arrays["part"] = (self.encoder.project(features) @ self.encoder.centres.T).argmax(dim=1)
        return {key: values.cpu().numpy() for key, values in arrays.items()}


def _with_norms_folded(backbone: nn.Module) -> nn.Module:
    """Merge each batch norm into the convolution before it, which saves a pass over memory."""
    if not any(type(module) is nn.BatchNorm2d for module in backbone.modules()):
        return backbone
    from torch.fx.experimental.optimization import fuse

    try:
        return fuse(backbone)
    except Exception:  # Not every network can be traced, and such a one merely runs slower.
        return backbone
