"""An ONNX file whose network is in int8, converted and checked as `--fast` does it."""

import json
from pathlib import Path

import torch

from ferryman.core.atomic import atomic_path
from ferryman.core.errors import FerrymanError, RunFailedError, cause_of
from ferryman.core.progress import announce
from ferryman.data.images import ImageSet
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.fast.agreement import TOLERANCE, relative_error, samples, told
from ferryman.models.export.as_onnx import traced
from ferryman.models.export.graph import Exported


def write(module: Exported, out: Path, images: ImageSet) -> tuple[float, float]:
    """Write ONNX in int8. Return the embeddings' largest and relative errors on a sample."""
    if module.encoder is None:
        raise FerrymanError("This model has no encoder to convert. Leave out --int8.")
    name = module.encoder.name
    try:
        calibration, check = (
            torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255
            for pixels in samples([images], NetworkInput(module.encoder.preprocessing), seed=0)
        )
    except ValueError as error:
        raise FerrymanError(
            f"{images.name} cannot be used to calibrate --int8: {error}."
        ) from error
    announce(f"Converting {name} to int8.")
    program = traced(module)
    from ferryman.embedding.int8 import quantised, session_for

    try:
        model = quantised(program.model_proto, calibration[:, None].numpy())
        model.ClearField("metadata_props")
        for key, value in (module.metadata | {"engine": "int8"}).items():
            model.metadata_props.add(key=key, value=json.dumps(value))
        graph = model.SerializeToString()
        session = session_for(graph, torch.get_num_threads())
    except Exception as error:  # The libraries report through many types.
        raise RunFailedError(
            f"{name} cannot be converted ({cause_of(error)}). Leave out --int8."
        ) from error
    with torch.no_grad():
        exact = module.embed(check).numpy()
    (coarse,) = session.run(["embeddings"], {module.input_name: check.numpy()})
    int8_error = relative_error({"embeddings": exact}, {"embeddings": coarse})
    if not int8_error <= TOLERANCE:
        raise RunFailedError(
            f"{name} loses too much accuracy in int8: {told(int8_error)}, and at most "
            f"{TOLERANCE:.0%} is allowed. Nothing was written. Leave out --int8."
        )
    with atomic_path(out) as staged:
        staged.write_bytes(graph)
    return float(abs(coarse - exact).max()), int8_error
