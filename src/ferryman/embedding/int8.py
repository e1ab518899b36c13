"""The int8 engine: a network's ONNX graph, quantised and run with onnxruntime."""

import hashlib
from functools import partial
from typing import Any

import numpy as np
import torch

from ferryman.embedding.inference import Engine
from ferryman.embedding.network import Arrays, OnnxForm, Runner, blank_input
from ferryman.embedding.onnx_sessions import session_for
from ferryman.embedding.outputs import in_allowed_batches
from ferryman.embedding.quantisation import quantised


def converted(form: OnnxForm, images: torch.Tensor) -> bytes:
    size = form.batch_size
    batches = (
        np.arange(start, start + size) % len(images) for start in range(0, len(images), size)
    )
    examples = [form.before(images[rows]) for rows in batches]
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
