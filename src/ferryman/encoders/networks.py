"""Ferryman's own backbones, heads and refiner, built with random weights from descriptions."""

from difflib import get_close_matches
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.stats.vectors import row_blocks

_RESNETS = ("resnet18", "resnet34", "resnet50")
_LARGEST_UNPOOLED_SIZE = 48
_LARGEST_SMALL_STEM_SIZE = 112
_PATCH = 3
_VARIANCE_FLOOR = 0.01  # Or the filters of the faintest components would only amplify noise.


def describe_backbone(name: str, image_size: int) -> dict[str, Any]:
    """Return the architecture that `--arch name` means for images of this size."""
    if name == "convnet":
        return {"family": "convnet", "name": name, "channels": [32, 64, 128, 256]}
    if name == "smallnet":
        layers = [[48, 3, 2], [96, 3, 1], [192, 3, 2], [768, 1, 1]]
        return {"family": "smallnet", "name": name, "components": 12, "layers": layers}
    import timm

    if not timm.is_model(name):
        nearest = get_close_matches(name, ["smallnet", "convnet", *timm.list_models()], n=3)
        raise FerrymanError(
            f"--arch {name!r} is unknown. Use smallnet, convnet, {', '.join(_RESNETS)} or a timm "
            "model name" + (f", such as {listed(nearest)}." if nearest else ".")
        )
    architecture: dict[str, Any] = {"family": "timm", "name": name, "options": {}}
    if name in _RESNETS and image_size <= _LARGEST_SMALL_STEM_SIZE:
        pooled = image_size > _LARGEST_UNPOOLED_SIZE
        architecture["stem"] = "small-pooled" if pooled else "small"
    elif getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        architecture["options"] = {"img_size": image_size}
    return architecture


def build_backbone(architecture: dict[str, Any]) -> nn.Module:
    if architecture["family"] == "convnet":
        return _convnet(architecture["channels"])
    if architecture["family"] == "smallnet":
        return smallnet(architecture["components"], architecture["layers"])
    import timm

    network = timm.create_model(architecture["name"], num_classes=0, **architecture["options"])
    if stem := architecture.get("stem"):
        # The usual stem shrinks an image fourfold, which leaves too little of a small one.
        network.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        if stem == "small":
            network.maxpool = nn.Identity()
    return network


def build_head(widths: list[int], hidden_norm: bool, output_norm: bool) -> nn.Module:
    """Build a perceptron with these layer widths, and optional batch normalisation."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths[:-1]):
        norm = nn.BatchNorm1d(after) if hidden_norm else nn.Identity()
        layers += [nn.Linear(before, after, bias=not hidden_norm), norm, nn.ReLU(True)]
    layers.append(nn.Linear(widths[-2], widths[-1], bias=not output_norm))
    if output_norm:
        layers.append(nn.BatchNorm1d(widths[-1], affine=False))
    return nn.Sequential(*layers)


def output_width(backbone: nn.Module, name: str, image_size: int) -> int:
    """Run one blank image to find the output's width, and to check that its size is accepted."""
    training = backbone.training
    try:
        with torch.no_grad():
            return backbone.eval()(torch.zeros(1, 3, image_size, image_size)).shape[1]
    except (RuntimeError, AssertionError, ValueError, TypeError, IndexError) as error:
        raise FerrymanError(
            f"{name} cannot embed images of {image_size} px ({cause_of(error)}). "
            "Change --image-size, or choose another network."
        ) from error
    finally:
        backbone.train(training)


def _convnet(channels: list[int]) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in pairwise([3, *channels]):
        halving = nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False)
        layers += [halving, nn.BatchNorm2d(after), nn.ReLU(True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class WhiteningStem(nn.Module):
    """A fixed first layer: the whitened principal components of 3 × 3 patches, in both signs.

    It is not trained, so no gradient is needed where the image is largest and one costs most.
    """

    filters: Tensor

    def __init__(self, components: int) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(2 * components, 3, _PATCH, _PATCH))

    def fit(self, images: Tensor) -> None:
        """Compute the filters from images that are normalised as the network will see them."""
        patches = functional.unfold(images.double(), _PATCH, padding=1, stride=2).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        leading = (axes / (variances + _VARIANCE_FLOOR).sqrt()).T.flip(0)[: len(self.filters) // 2]
        self.filters.copy_(torch.cat([leading, -leading]).view_as(self.filters))

    def forward(self, images: Tensor) -> Tensor:
        return functional.max_pool2d(functional.conv2d(images, self.filters, padding=1), 2).relu()


def smallnet(components: int, layers: list[list[int]]) -> nn.Module:
    """Build the network. Each layer is given as its channels, kernel size and stride."""
    parts: list[nn.Module] = [WhiteningStem(components)]
    before = 2 * components
    for after, kernel, stride in layers:
        convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        parts += [convolution, nn.BatchNorm2d(after), nn.ReLU(True)]
        before = after
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Refiner(nn.Module):
    """Appends the whitened stages, and a head's output if any, to the network's own output.

    The first `own_width` inputs are that output, and `spread` is its usual distance from its mean.
    It counts `own_weight` times as much as the stages. `head` lists the head's widths.
    A stored refiner without a `spread` gives the stages first, and all three as unit vectors.
    """

    centre: Tensor
    axes: Tensor

    def __init__(
        self,
        shape: list[int],
        own_width: int,
        own_weight: float,
        head: list[int] | None = None,
        head_weight: float = 0.0,
        spread: float | None = None,
    ) -> None:
        super().__init__()
        self.own_width, self.own_weight, self.head_weight = own_width, own_weight, head_weight
        self.register_buffer("centre", torch.zeros(shape[0]))
        self.register_buffer("axes", torch.zeros(shape))
        self.head = build_head(head, hidden_norm=True, output_norm=True) if head else None
        self.head_widths, self.spread = head, spread
        self.width = shape[1] + own_width + (head[-1] if head else 0)

    def describe(self) -> dict[str, Any]:
        return {
            "shape": list(self.axes.shape),
            "own_width": self.own_width,
            "own_weight": self.own_weight,
            "head": self.head_widths,
            "head_weight": self.head_weight,
            **({"spread": self.spread} if self.spread else {}),
        }

    def whitened(self, stages: Tensor) -> Tensor:
        return functional.normalize((stages - self.centre) @ self.axes, dim=-1)

    def through_head(self, whitened: Tensor) -> Tensor:
        return self.head(whitened * self.axes.shape[1] ** 0.5)  # type: ignore[misc]

    def forward(self, stages: Tensor) -> Tensor:
        whitened, own, head = self.whitened(stages), stages[:, : self.own_width], []
        if self.head is not None:
            head = [self.head_weight * functional.normalize(self.through_head(whitened), dim=1)]
        if self.spread:
            added = torch.cat([whitened, *head], dim=1) * (self.spread / self.own_weight)
            return torch.cat([own, added], dim=1)
        own = functional.normalize(own - self.centre[: self.own_width], dim=1)
        return torch.cat([whitened, self.own_weight * own, *head], dim=1)

    @torch.no_grad()
    def applied(self, stages: np.ndarray) -> np.ndarray:
        blocks = row_blocks(*stages.shape)
        return np.concatenate([self(torch.tensor(stages[block])).numpy() for block in blocks])
