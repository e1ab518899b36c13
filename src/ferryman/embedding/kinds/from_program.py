"""A `.pt2` file from `torch.export.save`."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.embedding.exported_files import exported_classes, exported_format
from ferryman.embedding.module_network import ModuleNetwork
from ferryman.embedding.network import Network, NetworkSpec, Role
from ferryman.embedding.outputs import left_to_chance
from ferryman.encoders.programs import Program


def open_network(spec: NetworkSpec, role: Role) -> Network | None:
    path = Path(spec.text)
    if path.suffix.lower() != ".pt2" or not path.is_file():
        return None
    spec.refuse_weights()
    program = Program(path.read_bytes(), spec.name)
    if program.is_in_training_mode:
        raise left_to_chance(spec.name)
    format = exported_format(
        spec, role, program.metadata, program.shape, program.dtype == torch.uint8
    )
    names = exported_classes(spec, program.metadata, role)
    module = _NamedOutputs(program) if len(program.metadata.get("outputs", ())) > 1 else program
    return ModuleNetwork(
        spec, role, module.eval(), format, names, False, program.batch_sizes, program.dtype
    )


class _NamedOutputs(nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program

    def forward(self, images: Tensor) -> dict[str, Any]:
        return dict(zip(self.program.metadata["outputs"], self.program(images), strict=True))
