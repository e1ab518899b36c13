"""Export to a file: a `.pt2` program, or ONNX in float32 or int8."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.errors import FerrymanError, RunFailedError, cause_of, missing_extra
from ferryman.core.names import is_unicode
from ferryman.core.progress import announce
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.fast import TOLERANCE, describe_error, relative_error, samples
from ferryman.embedding.onnx_sessions import session_for
from ferryman.encoders.programs import Program, quiet_exporter, save_program
from ferryman.models.export.graph import Exported

_LARGEST_SINGLE_FILE = 1_500 * 2**20


def write_torch(module: Exported, out: Path) -> float:
    """Write a `.pt2` file. Return its outputs' largest difference from Ferryman's."""
    metadata = module.metadata | {"outputs": module.output_names}
    name = module.encoder.name if module.encoder else "the model"
    with atomic_path(out) as staged:
        with staged.open("wb") as file:
            save_program(module, module.shape, name, metadata, file)
        return module.difference(Program(staged, str(out)))


def write_onnx(module: Exported, out: Path) -> float:
    """Write ONNX. Weights beyond the format's 2 GB go into a second file beside it."""
    program = traced(module)
    import onnxruntime

    program.model.metadata_props.update({k: json.dumps(v) for k, v in module.metadata.items()})
    size = sum(weights.nbytes for weights in module.state_dict().values())
    in_two = size > _LARGEST_SINGLE_FILE
    with atomic_path(out) as staged:
        if in_two and (is_stream(out) or not is_unicode(staged)):
            raise FerrymanError(
                f"These weights need a second file, which ONNX cannot find beside {out}. Change "
                "--out to a file whose whole path is UTF-8."
            )
        program.save(staged, external_data=in_two)
        for other in set(staged.parent.iterdir()) - {staged}:
            warn(f"The weights are too large for one ONNX file. Keep {other.name} beside {out}.")
        saved = staged if in_two else staged.read_bytes()
        session = onnxruntime.InferenceSession(saved, providers=["CPUExecutionProvider"])
        return module.difference(lambda x: session.run(None, {module.input_name: x.numpy()}))


def traced(module: Exported) -> Any:
    if not find_spec("onnxscript"):
        raise missing_extra("An ONNX export", "onnx")
    try:
        with quiet_exporter():
            program: Any = torch.onnx.export(
                module,
                (module.example(2),),
                input_names=[module.input_name],
                output_names=module.output_names,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise RunFailedError(
            f"PyTorch cannot write this network as ONNX ({cause_of(error.__cause__ or error)}). "
            "Try --format torch."
        ) from error
    for node in program.model.graph.all_nodes():  # Stack traces hold this machine's paths.
        node.metadata_props.clear()
    return program


def write_int8(module: Exported, out: Path, images: ImageSet) -> tuple[float, float]:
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
    from ferryman.embedding.quantisation import quantised

    try:
        model = quantised(program.model_proto, [*calibration[:, None].numpy()])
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
            f"{name} loses too much accuracy in int8: {describe_error(int8_error)}, and at most "
            f"{TOLERANCE:.0%} is allowed. Nothing was written. Leave out --int8."
        )
    with atomic_path(out) as staged:
        staged.write_bytes(graph)
    return float(abs(coarse - exact).max()), int8_error
