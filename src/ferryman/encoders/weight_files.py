"""A user's file of weights, read without running any code in it."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.names import openable

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.", "timm_model.")


def load_tensors(path: Path) -> dict[str, torch.Tensor]:
    with openable(path) as name:
        return safetensors.torch.load_file(name)


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors by name, out of a training checkpoint if that is what the file is."""
    if not path.is_file():
        raise FerrymanError(f"--weights {path} is not a file. Check the path.")
    content: Any
    try:
        if path.suffix.lower() == ".safetensors":
            content = load_tensors(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage arrives as many types.
        objects = isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error)
        cause = "it holds Python objects, which are never loaded" if objects else cause_of(error)
        raise FerrymanError(
            f"--weights {path} cannot be read as weights: {cause}. "
            "Save them with torch.save(model.state_dict(), FILE)."
        ) from error
    while isinstance(content, Mapping) and (
        inner := [key for key in _USUAL_KEYS if isinstance(content.get(key), Mapping)]
    ):
        content = content[inner[0]]
    tables = content if isinstance(content, Mapping) else {}
    weights = {str(key): value for key, value in tables.items() if isinstance(value, Tensor)}
    if not weights:
        raise FerrymanError(
            f"--weights {path} holds no named tensors, only {listed(tables) or 'something else'}. "
            "Save them with torch.save(model.state_dict(), FILE)."
        )
    return weights


def unwrapped(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Without the prefixes that DataParallel, torch.compile or a training module put on."""
    wanted = network.state_dict().keys()
    while not wanted & weights.keys():
        prefix = next((p for p in _WRAPPERS if any(key.startswith(p) for key in weights)), None)
        if prefix is None:
            break
        weights = {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}
    return weights


def load_weights(network: nn.Module, weights: dict[str, Tensor], file: Path, name: str) -> None:
    weights, wanted = unwrapped(weights, network), network.state_dict()
    faults = {
        "lacks": [key for key in wanted if key not in weights and "num_batches" not in key],
        "also holds": [key for key in weights if key not in wanted],
        "has other shapes for": [
            key for key in wanted if key in weights and weights[key].shape != wanted[key].shape
        ],
    }
    if found := [f"{fault} {listed(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise FerrymanError(
            f"--weights {file} does not fit {name}: it {', and '.join(found)}. "
            "Name the architecture and --image-size that it was trained with."
        )
    network.load_state_dict(weights, strict=False)
