"""A `.pt2` file, which `torch.export.load` opens without Ferryman."""

from pathlib import Path

from ferryman.core.atomic import write_bytes
from ferryman.encoders.programs import Program, program_bytes
from ferryman.models.export.graph import Exported


def write(module: Exported, out: Path) -> float:
    metadata = module.metadata | {"outputs": module.output_names}
    name = module.encoder.name if module.encoder else "the model"
    content = program_bytes(module, module.shape, name, metadata)
    difference = module.difference(Program(content, str(out)))
    write_bytes(out, content)
    return difference
