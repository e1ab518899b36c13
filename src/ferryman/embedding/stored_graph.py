"""A stored encoder's ONNX graph, which embeds a few images before torch would have loaded.

The graph holds no weights. It points to those in the encoder's safetensors file.
"""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ferryman.core.atomic import write_bytes
from ferryman.core.embeddings import ENGINE_KEYS, Embeddings, from_arrays
from ferryman.core.encoder_files import DESCRIPTION_FILE, WEIGHTS_FILE
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import core_count
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.onnx_sessions import session_for

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

GRAPH_FILE = "encoder.graph.onnx"
_KEY = "ferryman_encoder"
_SMALLEST_SHARED, _LARGEST_FILE = 1_024, 2**29
_ROUNDING = 1e-4
_MOST_WORKERS = 8


def is_stored_graph(path: Path) -> bool:
    return _KEY.encode() in path.read_bytes()[-1_024:]


def write_graph(encoder: "Encoder", folder: Path) -> None:
    """Write the graph of the encoder in `folder`, if ONNX can give the same embeddings."""
    import torch

    from ferryman.encoders.programs import traced_graph

    if (
        encoder.architecture["family"] == "module"
        or (folder / WEIGHTS_FILE).stat().st_size > _LARGEST_FILE
    ):
        return
    sides = [encoder.preprocessing.image_size] * 2
    noise = torch.rand(2, 1, encoder.channels, *sides, generator=torch.Generator().manual_seed(0))
    try:
        graph = traced_graph(encoder, noise[0], fold_constants=False)
        _share_weights(graph, folder / WEIGHTS_FILE)
        graph.metadata_props.add(key=_KEY, value=_stamp(folder))
        write_bytes(folder / GRAPH_FILE, graph.SerializeToString())
        with torch.no_grad():
            exact = encoder(noise[1]).numpy()
        found = _run(session_for(os.fspath(folder / GRAPH_FILE)), noise[1].numpy())
        if np.linalg.norm(found - exact) <= _ROUNDING * np.linalg.norm(exact):
            return
    except Exception:  # Exporters and runtimes report through many types. torch then does the work.
        pass
    (folder / GRAPH_FILE).unlink(missing_ok=True)


def embedded_by_graph(
    folder: Path, images: ImageSet, meta: dict[str, Any], skip_unreadable: bool
) -> Embeddings | None:
    """None if the folder has no graph that belongs to its encoder and takes these images."""
    workers = min(len(images), core_count(), _MOST_WORKERS)
    try:
        session = session_for(os.fspath(folder / GRAPH_FILE), core_count() // workers)
        belongs = session.get_modelmeta().custom_metadata_map[_KEY] == _stamp(folder)
        stated = json.loads((folder / DESCRIPTION_FILE).read_bytes())["preprocessing"]
    except Exception:  # Loading the encoder itself will say what is wrong.
        return None
    if not belongs or session.get_inputs()[0].shape[1] != images._composite.channels:
        return None
    pixels = load_pixels(images, NetworkInput(Preprocessing.from_dict(stated)), skip_unreadable)
    warn(*pixels.images.warnings)
    inputs = (each.transpose(2, 0, 1)[None] / np.float32(255) for each in pixels.array)
    with ThreadPoolExecutor(workers) as pool:
        vectors = np.concatenate([*pool.map(lambda each: _run(session, each), inputs)])
    exact = {key: value for key, value in meta.items() if key not in ENGINE_KEYS}
    arrays = {"embeddings": vectors, "meta": images._composite.written_into(exact)}
    return replace(from_arrays(arrays, images.name), samples=pixels.images.samples)


def _run(session: Any, image: np.ndarray) -> np.ndarray:
    return session.run(None, {session.get_inputs()[0].name: np.ascontiguousarray(image)})[0]


def _header(weights: Path) -> bytes:
    with weights.open("rb") as file:
        return file.read(min(int.from_bytes(file.read(8), "little"), _LARGEST_FILE))


def _stamp(folder: Path) -> str:
    """An earlier release that writes to the folder replaces the encoder, and leaves the graph."""
    described = (folder / DESCRIPTION_FILE).read_bytes() + _header(folder / WEIGHTS_FILE)
    return hashlib.sha256(described).hexdigest()


def _share_weights(graph: Any, weights: Path) -> None:
    from onnx import TensorProto
    from onnx.external_data_helper import set_external_data

    header, content = _header(weights), np.memmap(weights, np.uint8, "r")
    spans = {}
    for entry in json.loads(header).values():
        start, end = (8 + len(header) + each for each in entry.get("data_offsets", (0, 0)))
        spans[hashlib.sha256(content[start:end].data).digest()] = start
    for tensor in graph.graph.initializer:
        size, start = len(tensor.raw_data), spans.get(hashlib.sha256(tensor.raw_data).digest())
        if start is not None and size >= _SMALLEST_SHARED:
            set_external_data(tensor, weights.name, start, size)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.ClearField("raw_data")
