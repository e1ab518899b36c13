"""`export`: an encoder or a model as ONNX."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ferryman.core.atomic import check_writable, write_bytes
from ferryman.core.errors import FerrymanError, RunFailedError, missing_extra
from ferryman.core.formats import FORMAT
from ferryman.core.results import Result, Table
from ferryman.encoders.encoder import Encoder
from ferryman.workflows.load_encoder import load_encoder
from ferryman.workflows.support.embedding import EncoderSpec
from ferryman.workflows.support.inputs import PathLike
from ferryman.workflows.support.model import MODEL_FILE, load_model
from ferryman.workflows.support.onnx_graph import Exported
from ferryman.workflows.support.verb import verb

_TOLERANCE = 1e-4


@dataclass
class ExportResult(Result):
    """`difference` is the largest between onnxruntime's outputs and torch's, on random input."""

    out: Path
    input: str
    shape: list[int]
    outputs: list[str]
    difference: float

    def summary(self) -> list[str | Table]:
        shape = ", ".join(["batch", *map(str, self.shape)])
        return [
            f"Wrote {self.out}: {self.input} ({shape}) to {', '.join(self.outputs)}.",
            f"onnxruntime and torch differ by at most {self.difference:.1e} on random input.",
        ]


@verb
def export(
    encoder: EncoderSpec, *, out: PathLike, image_size: int | None = None, quiet: bool = False
) -> ExportResult:
    """Write an encoder, or a model folder's encoder and classifier, with a dynamic batch.

    The input is float32 RGB (N, 3, H, W) in [0, 1]. Normalisation is inside. The file's metadata
    holds `preprocessing` and `class_names`.
    """
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise missing_extra("export", "onnx")
    out = Path(out)
    check_writable(out)
    if out.suffix.lower() != ".onnx":
        raise FerrymanError(f"--out {out} has an unknown ending. Use .onnx.")
    is_model = not isinstance(encoder, Encoder) and Path(encoder, MODEL_FILE).is_file()
    model = load_model(encoder) if is_model else None
    if model and image_size:
        raise FerrymanError("A model keeps the size that it was fitted at. Leave out --image-size.")
    metadata: dict[str, Any] = {
        "format": FORMAT,
        **({"class_names": model.class_names} if model else {}),
    }
    if model and not model.encoder:
        network, name, shape = None, "embeddings", [model.width]
    else:
        network = load_encoder(encoder, image_size=image_size)
        name, shape = "images", [3, *[network.preprocessing.image_size] * 2]
        metadata["preprocessing"] = asdict(network.preprocessing)
    module = Exported(network, model).eval()
    example = torch.rand(3, *shape, generator=torch.Generator().manual_seed(0))
    content = _serialised(module, example[:2], name, metadata)
    difference = _difference(module, content, example, name)
    write_bytes(out, content)
    result = ExportResult(out, name, shape, module.output_names, difference)
    if not difference <= _TOLERANCE:
        result.warnings.append(f"onnxruntime differs from torch by {difference:.1e}. Check {out}.")
    return result


def _serialised(module: Exported, example: torch.Tensor, name: str, metadata: dict) -> bytes:
    try:
        with _hushed():
            program = torch.onnx.export(
                module,
                (example,),
                input_names=[name],
                output_names=module.output_names,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise RunFailedError(
            f"PyTorch cannot export this network ({cause}). Try another."
        ) from error
    proto = program.model_proto  # type: ignore[union-attr]
    for node in proto.graph.node:  # Stack traces would put this machine's paths into the file.
        del node.metadata_props[:]
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return proto.SerializeToString()


def _difference(module: Exported, content: bytes, example: torch.Tensor, name: str) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        pairs = zip(module(example), session.run(None, {name: example.numpy()}), strict=True)
        return max(float(np.abs(ours.float().numpy() - theirs).max()) for ours, theirs in pairs)


@contextmanager
def _hushed() -> Iterator[None]:
    """The exporter reports on its own internals, which a user can do nothing about."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
