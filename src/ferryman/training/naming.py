"""A run's parts may be given by name or as objects. Its plan holds only their names."""

from typing import Any

from torch import nn

from ferryman.core.errors import FerrymanError
from ferryman.embedding.network import NetworkSpec
from ferryman.encoders.encoder import Encoder
from ferryman.objectives import Objective


def named_parts(method: Any, arch: Any, init: Any) -> tuple[dict[str, Any], Any, nn.Module | None]:
    """Sort names from objects: a `Request`'s fields, the network to start from, and a backbone."""
    if not isinstance(method, str | Objective | None):
        raise FerrymanError(
            f"The method is a {type(method).__name__}. Pass a name, or an instance of a subclass "
            "of ferryman.objectives.Objective."
        )
    if init == "random" and not isinstance(arch, str | None):
        raise FerrymanError("A module starts from the weights that it has. Leave out `init`.")
    if not isinstance(arch, str | None) and init is not None:
        raise FerrymanError("`arch` and `init` each give the network. Pass only one.")
    if isinstance(arch, Encoder) or not isinstance(arch, str | nn.Module | None):
        arch, init = None, arch
    module = arch if isinstance(arch, nn.Module) else None
    origin = (
        None
        if init is None and module is None
        else NetworkSpec.of(module if init is None else init)
    )
    fields = {
        "objective" if isinstance(method, Objective) else "method": method,
        "arch": arch if module is None else type(module).__name__,
        "init": origin and (origin.name if origin.text else f"{_name_of(origin)}'s own"),
    }
    return fields, None if init == "random" else init, module


def teacher_name(teacher: Any) -> str | None:
    return None if teacher is None else _name_of(NetworkSpec.of(teacher))


def _name_of(spec: NetworkSpec) -> str:
    return spec.what.name if isinstance(spec.what, Encoder) else spec.name
