"""Any other torch module."""

import copy

from torch import nn

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.embedding.class_names import class_names
from ferryman.embedding.input_format import input_format
from ferryman.embedding.module_network import ModuleNetwork, first_channels
from ferryman.embedding.network import Network, NetworkSpec, Role
from ferryman.encoders.weight_files import load_weights, read_weights


def open_network(spec: NetworkSpec, role: Role) -> Network | None:
    if not isinstance(given := spec.what, nn.Module):
        return None
    if isinstance(given, nn.DataParallel | nn.parallel.DistributedDataParallel):
        given = given.module
    try:
        # A copy, so that the user's module keeps its mode and its device.
        module = copy.deepcopy(getattr(given, "_orig_mod", given)).cpu().float().eval()
    except Exception as error:  # It is the user's code.
        raise FerrymanError(
            f"{spec.name} cannot be copied ({cause_of(error)}). Remove what it keeps from its last "
            "call, or export it with torch.export and pass the .pt2 file."
        ) from error
    if file := spec.weights_file:
        load_weights(module, read_weights(file), file, type(module).__name__)
    stated = (getattr(module, key, None) for key in ("class_names", "classes"))
    own = next((names for names in stated if isinstance(names, list | tuple)), None)
    names = class_names(spec.classes) or class_names(own, spec.name)
    format = input_format(spec.as_published(role), shape=(first_channels(module), None, None))
    return ModuleNetwork(spec, role, module, format, names)
