"""Rewrite an ONNX graph in int8, from its activations on some examples."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

from ferryman.embedding.onnx_sessions import session_for
from ferryman.embedding.rounding import channel_scales, rounded_convolution, rounded_matrix

_BETWEEN_CONVOLUTIONS = ("Add", "Relu", "Clip", "MaxPool", "Concat")
_EXAMPLES_FOR_TOKENS = 8  # Each has many tokens, and no range is fixed from them.


def quantised(model: Any, examples: Sequence[np.ndarray]) -> Any:
    """Convert a graph's convolutions or attention blocks to int8, but not its heads.

    Convolutions get their ranges from the examples. A transformer's ranges follow each input.
    """
    graph = _Graph(_simplified(model))
    convolutions, dense = graph.layers("Conv", 4), graph.layers("MatMul", 2)
    if not convolutions and not dense:
        raise ValueError("it has no convolution or attention block to convert")
    if graph.size(dense) > graph.size(convolutions):
        _convert_matrices(graph, dense, examples[:: -(-len(examples) // _EXAMPLES_FOR_TOKENS)])
    else:
        _convert_convolutions(graph, convolutions, examples)
    return graph.rewritten()


@dataclass
class _Seen:
    """A tensor's extremes and its mean over the examples."""

    low: Any = np.inf
    high: Any = -np.inf
    mean: Any = 0.0

    def grid(self) -> tuple[np.ndarray, np.ndarray]:
        """The step and the zero point of its 256 levels."""
        low, high = min(0.0, float(self.low)), max(0.0, float(self.high))
        step = (high - low) / 255 or 1.0
        return np.array(step, np.float32), np.array(round(-low / step), np.uint8)


class _Graph:
    """A graph whose nodes are copied in order, with new ones between them."""

    def __init__(self, model: Any) -> None:
        self.model, self.nodes = model, list(model.graph.node)
        self._weights = {each.name: each for each in model.graph.initializer}
        self.readers = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)
        self.written: list[Any] = []

    def layers(self, kind: str, dimensions: int) -> dict[str, Any]:
        """The layers with weights that work on a map or on tokens, and not on one vector."""
        described = self.model.graph.value_info
        flat = {each.name for each in described if len(each.type.tensor_type.shape.dim) == 2}
        return {
            node.name: node
            for node in self.nodes
            if node.op_type == kind
            and node.input[0] not in flat
            and all(name in self._weights for name in node.input[1:] if name)
            and len(self._weights[node.input[1]].dims) == dimensions
        }

    def size(self, layers: dict[str, Any]) -> int:
        return sum(np.prod(self._weights[layer.input[1]].dims) for layer in layers.values())

    def values(self, name: str) -> np.ndarray | None:
        return numpy_helper.to_array(self._weights[name]) if name in self._weights else None

    def observe(
        self,
        names: Iterable[str],
        examples: Sequence[np.ndarray],
        summary: Callable[[np.ndarray], tuple[Any, Any, Any]],
    ) -> dict[str, _Seen]:
        """`summary` gives the least, the largest and the mean of a tensor for one example."""
        seen, outputs = {name: _Seen() for name in names}, self.model.graph.output
        own = [each.name for each in outputs]
        outputs.extend(helper.make_empty_tensor_value_info(n) for n in seen if n not in own)
        session = session_for(self.model.SerializeToString(), torch.get_num_threads())
        del outputs[len(own) :]
        for example in examples:
            found = session.run([*seen], {session.get_inputs()[0].name: example})
            for each, (low, high, mean) in zip(seen.values(), map(summary, found), strict=True):
                each.low, each.high = np.minimum(each.low, low), np.maximum(each.high, high)
                each.mean += mean / len(examples)
        return seen

    def constant(self, values: np.ndarray) -> str:
        name = f"int8_constant_{len(self._weights)}"
        self._weights[name] = numpy_helper.from_array(values, name)
        return name

    def add(self, kind: str, *inputs: str | np.ndarray, out: Any = None, **attributes: Any) -> str:
        """Append a node, and return the name of its first output."""
        outputs = out or [f"int8_value_{len(self.written)}"]
        named = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.written.append(helper.make_node(kind, named, outputs, **attributes))
        return outputs[0]

    def rewritten(self) -> Any:
        old, replaced = self.model.graph, self.readers.keys()
        read = {name for node in self.written for name in node.input}
        # A weight that no node read before may belong to a subgraph.
        weights = [w for name, w in self._weights.items() if name in read or name not in replaced]
        inputs = [each for each in old.input if each.name not in self._weights]
        graph = helper.make_graph(self.written, old.name, inputs, old.output, weights)
        version = max(4, self.model.ir_version)
        return helper.make_model(graph, ir_version=version, opset_imports=self.model.opset_import)


def _convert_matrices(graph: _Graph, layers: dict[str, Any], examples: Sequence[Any]) -> None:
    def by_channel(tokens: np.ndarray) -> tuple[Any, Any, Any]:
        rows = tokens.reshape(-1, tokens.shape[-1])
        return rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0)

    seen = graph.observe((layer.input[0] for layer in layers.values()), examples, by_channel)
    for node in graph.nodes:
        if node.name not in layers:
            graph.written.append(node)
            continue
        given, weights = seen[node.input[0]], np.asarray(graph.values(node.input[1])).T
        scales = channel_scales(weights, np.maximum(given.high, -given.low)).astype(np.float32)
        rounded = rounded_matrix(weights * scales, given.mean / scales)
        levels, step, zero = parts = [f"{node.name}_{part}" for part in ("levels", "step", "zero")]
        graph.add("DynamicQuantizeLinear", graph.add("Mul", node.input[0], 1 / scales), out=parts)
        sums = graph.add("MatMulInteger", levels, rounded.levels.T, zero)
        sums = graph.add("Cast", sums, to=onnx.TensorProto.FLOAT)
        graph.add("Mul", sums, graph.add("Mul", step, rounded.steps), out=node.output)
        _shift_bias(graph, node.output[0], rounded.shift)


def _shift_bias(graph: _Graph, product: str, shift: np.ndarray) -> None:
    """Add to the bias that follows a product, if one does."""
    if [each.op_type for each in graph.readers[product]] == ["Add"]:
        inputs = graph.readers[product][0].input
        place = int(inputs[0] == product)
        if (bias := graph.values(inputs[place])) is not None:
            inputs[place] = graph.constant(bias + shift)


def _convert_convolutions(graph: _Graph, layers: dict[str, Any], examples: Sequence[Any]) -> None:
    """Put the tensors around them on a grid. A runtime then fuses the steps into int8 layers."""
    on_grid = dict.fromkeys(layer.input[0] for layer in layers.values())
    made = set[str]()
    for node in graph.nodes:
        fed = node.input[:1] if node.op_type == "Clip" else node.input
        if node.name in layers or (node.op_type in _BETWEEN_CONVOLUTIONS and made.issuperset(fed)):
            made.add(result := node.output[0])
            if [each.op_type for each in graph.readers[result]] not in (["Relu"], ["Clip"]):
                on_grid[result] = None
    seen = graph.observe(on_grid, examples, lambda maps: (maps.min(), maps.max(), maps.mean(0)))
    grids = {name: each.grid() for name, each in seen.items()}
    for node in graph.nodes:  # Pooling stays in int8 only if it keeps the grid.
        if node.op_type == "MaxPool" and node.output[0] in made:
            grids[node.output[0]] = grids[node.input[0]]
    rounded: dict[str, str] = {}

    def through_grid(name: str) -> str:
        if name not in rounded:
            levels = graph.add("QuantizeLinear", name, *grids[name])
            rounded[name] = graph.add("DequantizeLinear", levels, *grids[name])
        return rounded[name]

    for node in graph.nodes:
        source = node.input[0] if node.name in layers else None
        node.input[:] = [
            through_grid(name) if name in grids and (name in made or source) else name
            for name in node.input
        ]
        if source:
            node.input[1:] = _weights_and_bias(graph, node, seen[source].mean, grids[source][0])
        graph.written.append(node)


def _weights_and_bias(graph: _Graph, layer: Any, mean: np.ndarray, step: np.ndarray) -> list[str]:
    weights, bias = (graph.values(name) for name in [*layer.input, ""][1:3])
    assert weights is not None
    bias = np.zeros(len(weights), np.float32) if bias is None else bias
    stated = {each.name: each for each in layer.attribute}
    padded = any(any(each.ints) for name, each in stated.items() if name == "pads")
    padded |= any(each.s.startswith(b"SAME") for each in stated.values())
    rounded = rounded_convolution(weights, bias / step, mean, padded)
    steps = step * rounded.steps
    biases = np.round((bias + rounded.shift) / steps).astype(np.int32)
    return [
        graph.add("DequantizeLinear", levels, each, np.zeros(len(each), levels.dtype), axis=0)
        for levels, each in ((rounded.levels, rounded.steps), (biases, steps))
    ]


def _simplified(model: Any) -> Any:
    """Fold constants and batch norms, name every node and infer every shape."""
    with tempfile.TemporaryDirectory() as scratch:
        path, options = Path(scratch, "network.onnx"), onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath, options.log_severity_level = str(path), 4
        options.add_session_config_entry("session.disable_prepacking", "1")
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
