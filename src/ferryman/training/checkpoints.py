"""A run's whole state in one safetensors file, with a checksum."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, check_format
from ferryman.core.names import openable
from ferryman.core.warnings import warn

CHECKPOINT_NAME = re.compile(r"checkpoint-(\d+)\.safetensors")
_KEPT = 2


@dataclass(frozen=True)
class Checkpoint:
    plan: dict[str, Any]
    encoder: dict[str, Any]  # Its description, as in encoder.json.
    state: dict[str, Any]
    step: int = 0
    seconds: float = 0.0
    loss: float | None = None


def save_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    tensors: dict[str, torch.Tensor] = {}
    contents = json.dumps(_without_tensors(vars(checkpoint), tensors))
    header = {"format": str(FORMAT), "contents": contents, "sha256": _checksum(contents, tensors)}
    path = folder / f"checkpoint-{checkpoint.step:08}.safetensors"
    write_bytes(path, safetensors.torch.save(tensors, header))
    # Any with a higher step were passed over as damaged.
    found = _newest_first(folder)
    position = found.index(path)
    for other in found[:position] + found[position + _KEPT :]:
        other.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if the folder never had one."""
    paths = _newest_first(folder)
    for path in paths:
        try:
            return _read(path)
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError):
            warn(f"{path} is damaged, so the previous checkpoint is used.")
    if paths:
        raise FerrymanError(
            f"Every checkpoint in {folder} is damaged. Restore one, start a new run from its "
            f"encoder with --init {folder}, or start again with --overwrite."
        )
    return None


def _newest_first(folder: Path) -> list[Path]:
    named = ((CHECKPOINT_NAME.fullmatch(path.name), path) for path in folder.glob("checkpoint-*"))
    return [path for _, path in sorted(((int(m[1]), p) for m, p in named if m), reverse=True)]


def _read(path: Path) -> Checkpoint:
    with openable(path) as name, safetensors.safe_open(name, "pt") as file:
        header = file.metadata()
        check_format(int(header["format"]), path)
        tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
    if _checksum(header["contents"], tensors) != header["sha256"]:
        raise ValueError("the checksum differs")
    return Checkpoint(**_with_tensors(json.loads(header["contents"]), tensors))


def _checksum(contents: str, tensors: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256(contents.encode())
    for key in sorted(tensors):
        digest.update(tensors[key].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _without_tensors(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    """Move the tensors out of a nested value. Mappings become pairs, to keep integer keys."""
    if isinstance(value, torch.Tensor):
        key = str(len(tensors))
        tensors[key] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
        return {"tensor": key}
    if isinstance(value, dict):
        return {"pairs": [[key, _without_tensors(item, tensors)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        return [_without_tensors(item, tensors) for item in value]
    return value


def _with_tensors(value: Any, tensors: dict[str, torch.Tensor]) -> Any:
    if isinstance(value, list):
        return [_with_tensors(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if "tensor" in value:
        return tensors[value["tensor"]]
    return {key: _with_tensors(item, tensors) for key, item in value["pairs"]}
