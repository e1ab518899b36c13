"""Build backbones and heads, with random weights, from their descriptions."""

from difflib import get_close_matches
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.encoders.smallnet import smallnet

_RESNETS = ("resnet18", "resnet34", "resnet50")
_LARGEST_UNPOOLED_SIZE = 48
_LARGEST_SMALL_STEM_SIZE = 112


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
