"""Embedding as a careful user writes it by hand, with PyTorch, onnxruntime or OpenVINO."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
import transformers
from torch import nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from benchmarks import common
from ferryman.encoders.programs import quiet_exporter

BATCH = 8  # Quicker on a CPU than the usual 32.


class Pooled(nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(name)

    def forward(self, images):
        return self.model(images).pooler_output


def published(name: str) -> tuple[nn.Module, Callable]:
    """The network and its own preprocessing."""
    hub, _, known_as = common.ENCODERS[name].partition(":")
    if hub == "timm":
        model = timm.create_model(known_as, pretrained=True, num_classes=0).eval()
        return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    stated = transformers.AutoImageProcessor.from_pretrained(known_as)
    steps = [
        transforms.Resize(stated.size["shortest_edge"], transforms.InterpolationMode.BICUBIC),
        transforms.CenterCrop(stated.crop_size["height"]),
        transforms.ToTensor(),
        transforms.Normalize(stated.image_mean, stated.image_std),
    ]
    return Pooled(known_as).eval(), transforms.Compose(steps)


def openvino_model(graph: bytes, hint: str):
    import openvino

    core = openvino.Core()  # Left alone, it would compute in bfloat16 where the CPU can.
    settings = {"INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": hint}
    return core.compile_model(core.read_model(graph), "CPU", settings)


def by_hand(name: str, photos: Path, scratch: Path) -> dict[str, Callable[[], np.ndarray]]:
    """Each loads its network and embeds the folder. The export to ONNX is done beforehand."""
    (model, transform), graph = published(name), scratch / "network.onnx"
    with quiet_exporter(), torch.no_grad():
        torch.onnx.export(model, (torch.zeros(BATCH, 3, 224, 224),), graph, dynamo=False)

    def with_torch():
        model = published(name)[0].to(memory_format=torch.channels_last)
        return lambda batch: model(batch.contiguous(memory_format=torch.channels_last)).numpy()

    def with_onnxruntime():
        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        return lambda batch: session.run(None, {session.get_inputs()[0].name: batch.numpy()})[0]

    def with_openvino():
        compiled = openvino_model(graph.read_bytes(), "LATENCY")
        return lambda batch: compiled(batch.numpy())[0]

    @torch.inference_mode()
    def loop(load: Callable, workers: int) -> np.ndarray:
        run, loader = load(), DataLoader(ImageFolder(photos, transform), BATCH, num_workers=workers)
        return np.concatenate([run(batch) for batch, _ in loader])

    loaders = {"torch": with_torch, "onnxruntime": with_onnxruntime}
    loaders |= {"openvino": with_openvino} if find_spec("openvino") else {}
    return {
        f"{kind}, {workers} workers": partial(loop, load, workers)
        for kind, load in loaders.items()
        for workers in (0, 2)
    }
