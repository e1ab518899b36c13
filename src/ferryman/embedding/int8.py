"""Convert a network's ONNX graph to int8, and run it with onnxruntime."""

import hashlib
import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import numpy_helper
from onnxruntime import quantization

from ferryman.embedding.inference import Engine
from ferryman.embedding.network import Arrays, OnnxForm, Runner, blank_input
from ferryman.embedding.onnx_sessions import session_for
from ferryman.embedding.outputs import in_allowed_batches

# Weights get 7 bits, since x86 without VNNI saturates on the sum of two full products.
_LEVELS = 64
_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool", "Concat")


def converted(form: OnnxForm, images: torch.Tensor) -> bytes:
    size = form.batch_size
    batches = (
        np.arange(start, start + size) % len(images) for start in range(0, len(images), size)
    )
    examples = (form.before(images[rows]) for rows in batches)
    return quantised(form.graph(), examples).SerializeToString()


def int8_engine(graph: bytes) -> Engine:
    return Engine("int8", partial(_runners, graph), hashlib.sha256(graph).hexdigest()[:16])


def _runners(
    graph: bytes, network: Any, device: torch.device, layer: str, most: int
) -> list[Runner]:
    example = torch.tensor(blank_input(network.resize, network.channels)).permute(2, 0, 1)[None]
    form: OnnxForm = network.onnx_form(layer, example)
    session, size = session_for(graph, torch.get_num_threads() // most), form.batch_size
    name = session.get_inputs()[0].name

    def run(images: np.ndarray) -> Arrays:
        return form.after(session.run(None, {name: np.ascontiguousarray(images)}))

    return [lambda batch: in_allowed_batches(run, form.before(batch), size, size)] * most


def quantised(model: Any, examples: Iterable[np.ndarray]) -> Any:
    """Convert a graph's convolutions or attention blocks to int8, but not its heads.

    Convolutions are calibrated on the examples. A transformer's ranges follow each input.
    """
    with tempfile.TemporaryDirectory() as scratch, _quiet_quantiser():
        path = Path(scratch, "network.onnx")
        model = _simplified(model, path)
        weights = {each.name: each for each in model.graph.initializer}
        convolutions, dense = (_layers(model, kind, weights) for kind in ("Conv", "MatMul"))
        if not convolutions and not dense:
            raise ValueError("it has no convolution or attention block to convert")

        def size(layers: list[Any]) -> int:
            return sum(np.prod(weights[layer.input[1]].dims) for layer in layers)

        common = {"per_channel": True, "reduce_range": True}
        if size(dense) > size(convolutions):
            names = [layer.name for layer in dense]
            quantization.quantize_dynamic(
                model, path, ["MatMul"], nodes_to_quantize=names, **common
            )
        else:
            for name in {layer.input[1] for layer in convolutions}:
                rounded = balanced(numpy_helper.to_array(weights[name]))
                weights[name].CopyFrom(numpy_helper.from_array(rounded, name))
            quantization.quantize_static(
                model,
                path,
                _Examples(model.graph.input[0].name, examples),
                op_types_to_quantize=["Conv", *_BETWEEN_CONVOLUTIONS],
                nodes_to_quantize=_trunk(model, convolutions),
                activation_type=quantization.QuantType.QUInt8,
                **common,
            )
        return onnx.load(path)


def balanced(weights: np.ndarray) -> np.ndarray:
    """Round to the int8 grid so that the errors cancel within each kernel and each filter.

    Neighbouring pixels are alike and activations are positive, so errors would otherwise add up.
    The idea is that of "SQuant: On-the-Fly Data-Free Quantization via Diagonal Hessian
    Approximation".
    """
    kernels = weights.reshape(*weights.shape[:2], -1).astype(float)
    step = np.abs(kernels).max(axis=(1, 2), keepdims=True).clip(1e-30) / _LEVELS
    levels = kernels / step
    totals = _rounded_to_sum(levels.sum(axis=2), levels.sum(axis=(1, 2)).round())
    rounded = _rounded_to_sum(levels, totals).clip(-_LEVELS, _LEVELS)
    # The largest sets the step when onnxruntime finds the grid again, so it must not move.
    rounded = np.where(np.isclose(np.abs(levels), _LEVELS), levels, rounded)
    return (rounded * step).reshape(weights.shape).astype(weights.dtype)


def _rounded_to_sum(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Round values so that they add up to `totals` on the last axis, by largest remainders."""
    floors = np.floor(values)
    places = np.argsort(floors - values).argsort()
    return floors + (places < (totals - floors.sum(axis=-1))[..., None])


def _simplified(model: Any, path: Path) -> Any:
    """Fold constants and batch norms, name every node and infer every shape."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(path), 4
    onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["MatMulAddFusion"],  # Gemm has no quick int8 form.
    )
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{number}"
    return model


def _layers(model: Any, kind: str, weights: dict[str, Any]) -> list[Any]:
    """Return the layers with weights that work on a map or on tokens, and not on one vector."""
    flat = {v.name for v in model.graph.value_info if len(v.type.tensor_type.shape.dim) == 2}
    return [
        node
        for node in model.graph.node
        if node.op_type == kind and node.input[1] in weights and node.input[0] not in flat
    ]


def _trunk(model: Any, convolutions: list[Any]) -> list[str]:
    """Return the convolutions, and the nodes that can keep their results in int8."""
    names, made = {node.name for node in convolutions}, set[str]()
    for node in model.graph.node:
        fed = node.input[:1] if node.op_type == "Clip" else node.input
        if node.name in names or (node.op_type in _BETWEEN_CONVOLUTIONS and made.issuperset(fed)):
            names.add(node.name)
            made.update(node.output)
    return sorted(names)


class _Examples(quantization.CalibrationDataReader):
    def __init__(self, name: str, examples: Iterable[np.ndarray]) -> None:
        self._feeds = ({name: example} for example in examples)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


@contextmanager
def _quiet_quantiser() -> Iterator[None]:
    """Silence the library, which logs to the root logger and would add a handler to it."""
    root, nowhere = logging.getLogger(), logging.NullHandler()

    def foreign(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in record.pathname

    root.addHandler(nowhere)
    root.addFilter(foreign)
    try:
        yield
    finally:
        root.removeFilter(foreign)
        root.removeHandler(nowhere)
