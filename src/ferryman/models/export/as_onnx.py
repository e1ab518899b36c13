"""An ONNX file. Weights beyond the format's 2 GB go into a second file beside it."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.errors import FerrymanError, RunFailedError, cause_of, missing_extra
from ferryman.core.names import is_unicode
from ferryman.core.warnings import warn
from ferryman.encoders.programs import quiet_exporter
from ferryman.models.export.graph import Exported

_LARGEST_SINGLE_FILE = 1_500 * 2**20


def write(module: Exported, out: Path) -> float:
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
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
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
