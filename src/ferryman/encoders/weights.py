"""Get weights from a model hub, or from a user's file without running any code in it."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.names import openable

_SECONDS_TO_ANSWER = 8
_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "net")
_WRAPPERS = ("module.", "_orig_mod.", "model.", "net.", "timm_model.")


def hub_is_reachable() -> bool:
    """Check once that the hub can be reached. Its client would retry each file for 30 seconds."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=_SECONDS_TO_ANSWER)
    except Exception:  # Which types a failed connection raises depends on the client's version.
        return False
    return True


@contextmanager
def failure_explained(name: str) -> Iterator[None]:
    """Turn any failure to load a published model into a message with a remedy."""
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # Unknown names and network faults arrive as many types.
        if _is_gated(error):
            raise FerrymanError(
                f"{name} is a gated model. Accept its terms on its Hugging Face page, then sign in "
                "with `hf auth login` or set HF_TOKEN."
            ) from error
        raise FerrymanError(
            f"{name} could not be loaded: {cause_of(error)}. Check its name, that it is a vision "
            "model, and that huggingface.co can be reached."
        ) from error


def _is_gated(error: BaseException | None) -> bool:
    from huggingface_hub.errors import GatedRepoError

    return error is not None and (
        isinstance(error, GatedRepoError) or _is_gated(error.__cause__ or error.__context__)
    )


def load_tensors(path: Path) -> dict[str, torch.Tensor]:
    with openable(path) as name:
        return safetensors.torch.load_file(name)


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read the named tensors from a file of weights or a training checkpoint."""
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
            f"--weights {path} holds no named tensors, only {listed(tables) or 'other data'}. "
            "Save them with torch.save(model.state_dict(), FILE)."
        )
    return weights


def unwrapped(weights: dict[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Remove the prefixes that DataParallel, torch.compile or a training module added."""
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
