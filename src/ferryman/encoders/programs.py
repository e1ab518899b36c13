"""Networks as `torch.export` programs, which run without the code that defined them."""

import copy
import io
import json
import logging
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ferryman.core.errors import FerrymanError, cause_of

_ANY_BATCH, _LARGEST_IN_MEMORY = 2**20, 2**28
_METADATA = "ferryman.json"
_ACCELERATOR = rb'\{"type": "(?:cuda|mps|xpu)", "index": (?:\d+|null)\}'
_OUTPUT_CLASS = rb'(\\"type\\": \\")transformers\.[\w.]+'
_SAVE_AGAIN = "Save it with torch.export.save(torch.export.export(model, (images,)), FILE)."


def program_bytes(
    module: nn.Module, shape: list[int], name: str, metadata: dict[str, Any] | None = None
) -> bytes:
    save_program(module, shape, name, metadata, file := io.BytesIO())
    return file.getvalue()


def save_program(
    module: nn.Module, shape: list[int], name: str, metadata: dict[str, Any] | None, file: IO[bytes]
) -> None:
    """Export a module in evaluation mode, on the CPU, for any number of inputs of this shape."""
    plain = all(each.is_cpu and each.is_contiguous() for each in module.parameters())
    module = (copy_sharing_weights(module) if plain else copy.deepcopy(module)).cpu().eval()
    module.to(memory_format=torch.contiguous_format)
    try:
        with quiet_exporter(), torch.random.fork_rng(devices=[]):
            batch = {0: torch.export.Dim.DYNAMIC}
            program = torch.export.export(module, (torch.rand(2, *shape),), dynamic_shapes=(batch,))
            for node in program.graph.nodes:  # These would put this machine's paths into the file.
                node.meta.pop("stack_trace", None)
            torch.export.save(program, file, extra_files={_METADATA: json.dumps(metadata or {})})
    except OSError:
        raise
    except Exception as error:  # The tracer reports through many types.
        raise FerrymanError(
            f"torch.export cannot capture {name} for any batch size ({cause_of(error)}). "
            "Remove any code that branches on the values or the number of its inputs."
        ) from error


def onnx_graph(module: nn.Module, example: Tensor) -> Any:
    """Export a module to ONNX for this one input shape, so that shapes become constants."""
    try:
        return traced_graph(module, example)
    except Exception:
        with quiet_exporter(), torch.no_grad():
            inputs = (example.contiguous(),)
            return torch.onnx.export(module.eval(), inputs, dynamo=True, verbose=False).model_proto  # type: ignore[union-attr]


def traced_graph(module: nn.Module, example: Tensor, fold_constants: bool = True) -> Any:
    """By the older exporter, which is five times as quick but knows fewer networks."""
    import onnx

    file: Any = io.BytesIO()
    with quiet_exporter(), torch.no_grad():
        torch.onnx.export(
            module.eval(),
            (example.contiguous(),),
            file,
            opset_version=20,
            dynamo=False,
            do_constant_folding=fold_constants,
        )
    return onnx.load_from_string(file.getvalue())


class Program(nn.Module):
    """A loaded program as an ordinary module. `shape` has None where the input's size is free."""

    def __init__(self, content: bytes | Path, name: str) -> None:
        super().__init__()
        extra = {_METADATA: "{}"}
        try:
            with quiet_exporter(), tempfile.SpooledTemporaryFile(_LARGEST_IN_MEMORY) as clean:
                _copy_without_pickles(content, name, clean)
                program = torch.export.load(clean, extra_files=extra)
                # A copy is a plain graph module, which does not refuse `eval`. It must not be
                # called `graph`, or an export of this module could not be loaded.
                self.traced = copy_sharing_weights(program.module())
        except FerrymanError:
            raise
        except Exception as error:  # Damage arrives as many types.
            raise FerrymanError(
                f"{name} cannot be read as a program ({cause_of(error)}). If torch.export.save "
                "wrote it, export it again with this version of torch, from a module that returns "
                "plain tensors. Any other file must be exported that way first."
            ) from error
        wanted = program.graph_signature.user_inputs
        inputs = [node.meta["val"] for node in program.graph.nodes if node.name in wanted]
        if len(inputs) != 1:
            raise FerrymanError(
                f"{name} takes {len(inputs)} inputs. Export it with the images as its only input."
            )
        self.shape = [side if isinstance(side, int) else None for side in inputs[0].shape]
        batch = inputs[0].shape[0]
        free = None if isinstance(batch, int) else program.range_constraints[batch.node.expr]
        bounds = (batch, batch) if free is None else (free.lower, min(free.upper, _ANY_BATCH))
        self.batch_sizes = max(1, int(bounds[0])), int(bounds[1])  # The least and the most.
        self.dtype: torch.dtype = inputs[0].dtype
        self.metadata: dict[str, Any] = json.loads(extra[_METADATA])
        self.is_in_training_mode = any(
            _is_training(node)
            for part in _graphs(program.graph_module)
            for node in part.graph.nodes
        )
        self._device = inputs[0].device
        # It may have been exported with a keyword, as in pixel_values=images.
        self._arguments = pytree.tree_unflatten([0], program.call_spec.in_spec)

    @property
    def graph(self) -> nn.Module:
        """The traced module, under the name that the manual uses to fetch its weights."""
        return self.traced

    def forward(self, images: Tensor) -> Any:
        if images.device != self._device:
            self._move_graph(images.device)
        args, kwargs = pytree.tree_map(lambda _: images, self._arguments)
        return self.traced(*args, **kwargs)

    def _move_graph(self, device: torch.device) -> None:
        """Replace the device that tracing wrote into the graph wherever a tensor is made."""
        for part in self.traced.modules():
            vars(part).update(
                {k: v.to(device) for k, v in vars(part).items() if torch.is_tensor(v)}
            )
        for part in _graphs(
            self.traced
        ):  # A block under autocast or no_grad is a graph of its own.
            for node in part.graph.nodes:
                node.args, node.kwargs = torch.fx.node.map_aggregate(
                    (node.args, node.kwargs), lambda v: device if isinstance(v, torch.device) else v
                )
            part.recompile()
        self._device = device


def _graphs(module: nn.Module) -> list[torch.fx.GraphModule]:
    return [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]


def copy_sharing_weights(module: Any) -> Any:
    return copy.deepcopy(module, {id(weights): weights for weights in module.parameters()})


def _is_training(node: Any) -> bool:
    """Whether this is a batch norm in training mode, or draws random numbers that are used."""
    random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    if not (random or "batch_norm" in str(node.target)) or not node.users:
        return False
    schema = getattr(getattr(node.target, "_schema", None), "arguments", ())
    given = {each.name: each.default_value for each in schema}
    given |= dict(zip(given, node.args, strict=False)) | dict(node.kwargs)
    if "training" in given or not random:
        return bool(given.get("training"))
    if "train" in given:
        return bool(given["train"] and given.get("p", given.get("dropout")))
    return bool(given.get("dropout_p", True))


def _copy_without_pickles(content: bytes | Path, name: str, clean: IO[bytes]) -> None:
    """Copy the archive without the parts that torch would unpickle, which could run code."""
    source = io.BytesIO(content) if isinstance(content, bytes) else content
    with zipfile.ZipFile(source) as given, zipfile.ZipFile(clean, "w") as kept:
        for member in given.namelist():
            data = b"" if "/sample_inputs/" in member else given.read(member)
            entries = json.loads(data)["config"].values() if member.endswith("_config.json") else ()
            compiled = "/aotinductor/" in member
            if (
                compiled
                or (data and member.endswith((".pt", ".pkl")))
                or any(map(_pickled, entries))
            ):
                raise FerrymanError(
                    f"{name} holds pickled objects or compiled code, which are never loaded. "
                    + _SAVE_AGAIN
                )
            kept.writestr(member, _portable(data) if member.endswith(".json") else data)
    clean.seek(0)


def _portable(description: bytes) -> bytes:
    """Rewrite a graph for the CPU, with dictionaries for the output classes of transformers."""
    on_cpu = re.sub(_ACCELERATOR, b'{"type": "cpu", "index": null}', description)
    return re.sub(_OUTPUT_CLASS, rb"\1builtins.dict", on_cpu)


def _pickled(entry: dict[str, Any]) -> bool:
    return entry["use_pickle"] or not entry["path_name"].startswith(("weight_", "tensor_"))


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """Silence the exporters' reports on their internals, which a user cannot act on."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "torch._export")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
