"""An ONNX file, run by onnxruntime."""

import ast
import copy
import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.embedding import outputs
from ferryman.embedding.exported_files import exported_classes, exported_format
from ferryman.embedding.network import (
    Arrays,
    DeviceError,
    Network,
    NetworkSpec,
    OnnxForm,
    Role,
    Runner,
    require_backbone_layer,
)
from ferryman.encoders.encoder import Encoder

_HEADS = ("Gemm", "MatMul", "Conv")
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomUniform"}
_RANDOM |= {"RandomNormalLike", "RandomUniformLike"}
# What may lie between a head and the scores.
_AFTER_HEAD = {
    *("Softmax", "LogSoftmax", "Sigmoid", "Relu", "Add", "Mul", "Div", "Identity", "Cast"),
    *("Reshape", "Flatten", "Squeeze", "Dropout", "BatchNormalization", "GlobalAveragePool"),
    *("ReduceMean", "QuantizeLinear", "DequantizeLinear", "Gather"),
}


def open_onnx(spec: NetworkSpec, role: Role) -> Network | None:
    """Open an ONNX file, or return None if the spec names another kind of network."""
    path = Path(spec.text)
    if path.suffix.lower() != ".onnx" or not path.is_file():
        return None
    spec.refuse_weights()
    try:
        return OnnxNetwork(path, spec, role)
    except FerrymanError:
        raise
    except Exception as error:  # Both libraries have their own types.
        raise FerrymanError(
            f"{path} cannot be loaded as ONNX ({cause_of(error)}). Export it again, and keep any "
            "file of weights that comes with it in the same folder."
        ) from error


class OnnxNetwork:
    def __init__(self, path: Path, spec: NetworkSpec, role: Role) -> None:
        import onnx

        self.spec, self.name, self._path, self._role = spec, spec.name, path, role
        model = onnx.load(path, load_external_data=False)
        metadata = {entry.key: _parsed(entry.value) for entry in model.metadata_props}
        self.class_names = exported_classes(spec, metadata, role)
        graph = model.graph
        if any(node.op_type in _RANDOM for node in graph.node):
            raise outputs.training_mode_error(self.name)
        constants = {each.name for each in graph.initializer}
        inputs = [each for each in graph.input if each.name not in constants]
        if len(inputs) != 1:
            raise FerrymanError(
                f"{path} takes {len(inputs)} inputs. Export it with the images as its only input."
            )
        self._input, shape = inputs[0].name, _shape(inputs[0])
        self._dtype = onnx.helper.tensor_dtype_to_np_dtype(inputs[0].type.tensor_type.elem_type)
        self._channels_last = len(shape) == 4 and _ends_in_channels(shape)
        shape = [shape[axis] for axis in (0, 3, 1, 2)] if self._channels_last else shape
        self._format = exported_format(spec, role, metadata, shape, self._dtype == np.uint8)
        self.resize, self.preprocessing = self._format.resize, self._format.preprocessing
        self._aspect = shape[2] / shape[3] if shape[2] and shape[3] else 1.0
        self.channels = self._format.channels
        self._batch_sizes = shape[0] or 1, shape[0] or 2**20

        widths = {each.name: (_shape(each) or [None])[-1] for each in graph.output}
        scores = outputs.score_output(widths, self.class_names)
        has_head = role is Role.MODEL or self.class_names is not None
        before_head, self._after_sigmoid = (
            _head_input(graph, scores) if has_head else (scores, False)
        )
        features = next((name for name in outputs.FEATURE_NAMES if name in widths), before_head)
        if features and features not in widths:
            graph.output.add(name=features)
        wanted = {"embeddings": features, "logits": scores if role is Role.MODEL else None}
        self._outputs = {key: name for key, name in wanted.items() if name}
        self._content = model.SerializeToString()
        self._on_cpu = self._session(["CPUExecutionProvider"])
        beside = (entry for each in graph.initializer for entry in each.external_data)
        self.files = [
            path,
            *sorted({path.parent / e.value for e in beside if e.key == "location"}),
        ]

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    def fingerprint(self, layer: str) -> str:
        digest = hashlib.sha256()
        for file in self.files:
            with file.open("rb") as content:
                digest.update(hashlib.file_digest(content, "sha256").digest())
        digest.update(json.dumps([self._format.identity, self._outputs.get("embeddings")]).encode())
        return digest.hexdigest()[:16]

    def as_encoder(self) -> Encoder:
        raise FerrymanError(
            f"{self.name} is an ONNX file, which only onnxruntime can run. Give the torch network "
            "that it was exported from."
        )

    def runner(self, device: torch.device, layer: str) -> Runner:
        import onnxruntime

        require_backbone_layer(self.name, layer)
        session, cuda = self._on_cpu, "CUDAExecutionProvider"
        if device.type == "cuda" and cuda in onnxruntime.get_available_providers():
            options = {"device_id": device.index or 0, "use_tf32": 0}
            session = self._session([(cuda, options), "CPUExecutionProvider"])
        if device.type != "cpu" and cuda not in session.get_providers():
            raise DeviceError(
                f"onnxruntime cannot run {self.name} on {device.type} here. For an NVIDIA GPU, "
                "install onnxruntime-gpu in place of onnxruntime, with the CUDA libraries that it "
                "needs."
            )

        def run(batch: torch.Tensor) -> Arrays:
            arrays = outputs.in_allowed_batches(
                lambda piece: self._run(session, piece), self._images(batch), *self._batch_sizes
            )
            outputs.check_outputs(arrays, self.name, self.class_names)
            return arrays

        return run

    def onnx_form(self, layer: str, example: torch.Tensor) -> OnnxForm:
        import onnx

        def graph() -> Any:
            model = onnx.load_from_string(self._content)
            onnx.load_external_data_for_model(model, str(self._path.parent))
            given = {each.name: each for each in model.graph.output}
            wanted = [copy.deepcopy(given[name]) for name in self._outputs.values()]
            model.graph.ClearField("output")
            model.graph.output.extend(wanted)
            return model

        return OnnxForm(graph, self._images, self._arrays, self._batch_sizes[0])

    def _images(self, batch: torch.Tensor) -> np.ndarray:
        images = self._format.normalised(batch).cpu().numpy()
        images = np.moveaxis(images, 1, -1) if self._channels_last else images
        return (images if self._dtype.kind == "f" else images.round()).astype(self._dtype)

    def _run(self, session: Any, images: np.ndarray) -> Arrays:
        try:
            found = session.run([*self._outputs.values()], {self._input: images})
        except Exception as error:  # onnxruntime has a type for each status.
            raise FerrymanError(
                f"{self.name} fails on an input of shape {images.shape} ({cause_of(error)}). "
                "Give the --image-size that it was trained with."
            ) from error
        return self._arrays(found)

    def _arrays(self, found: list[np.ndarray]) -> Arrays:
        arrays = dict(zip(self._outputs, found, strict=False))
        if "embeddings" in arrays:
            arrays["embeddings"] = outputs.pooled(
                arrays["embeddings"].astype(np.float32), self._aspect, self._channels_last
            )
        if "logits" in arrays:
            arrays["logits"] = outputs.as_logits(arrays["logits"], self._after_sigmoid, self.name)
        return arrays

    def _session(self, providers: list[Any]) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        folder = str(self._path.absolute().parent)
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", folder
        )
        return onnxruntime.InferenceSession(self._content, options, providers)


def _head_input(graph: Any, scores: str) -> tuple[str | None, bool]:
    """Return the input of the last layer with weights, and whether a sigmoid follows it."""
    makers = {output: node for node in graph.node for output in node.output}
    after_sigmoid, node = False, makers.get(scores)
    while node is not None and node.op_type in _AFTER_HEAD:
        after_sigmoid |= node.op_type == "Sigmoid"
        earlier = (makers[name] for name in node.input if name in makers)
        node = next((each for each in earlier if each.op_type != "Constant"), None)
    found = node is not None and node.op_type in _HEADS and node.input[0] in makers
    return node.input[0] if node and found else None, after_sigmoid


def _ends_in_channels(shape: list[int | None]) -> bool:
    _, first, middle, last = shape
    if last in (1, 3) or first in (1, 3):
        return first not in (1, 3)
    return last is not None and first == middle != last


def _shape(value: Any) -> list[int | None]:
    return [
        side.dim_value if side.dim_value > 0 else None for side in value.type.tensor_type.shape.dim
    ]


def _parsed(text: str) -> Any:
    """Parse a value of the metadata, which exporters write as JSON or as Python."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return parse(text)
    return text
