"""Work in several processes: starting them, their communication, and synchronised batch norm."""

import atexit
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ferryman.core.errors import FerrymanError, RunFailedError

_WORKER = "ferryman.training.worker"
_INTERFACE = "GLOO_SOCKET_IFNAME"
_SIGNS_OF_A_LOST_PEER = (
    "closed by peer",
    "reset by peer",
    "broken pipe",
    "remote process exited",
    "ncclremoteerror",
)


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that work together. A group of one needs no communication."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the main process writes and reports."""
        return self.rank == 0

    def shard(self, n: int) -> slice:
        """The rows, out of `n`, that this process handles."""
        return slice(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def gather(self, local: Tensor) -> Tensor:
        """Every process's rows in order. Gradients flow into this process's rows alone.

        Each process then computes the whole loss, and the gradients add up to the whole gradient.
        """
        if self.size == 1:
            return local
        pieces = [torch.empty_like(local) for _ in range(self.size)]
        dist.all_gather(pieces, local.detach().contiguous())
        pieces[self.rank] = local
        return torch.cat(pieces)

    def all_max(self, *values: float) -> list[float]:
        """The maximum of each value over all processes. It never waits for a GPU."""
        if self.size == 1:
            return list(values)
        agreed = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    def broadcast(self, value: Any = None) -> Any:
        """The main process's value, in every process."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        return box[0]

    def gather_objects(self, value: Any) -> list[Any]:
        """The values of all processes in the main one, and an empty list in the others."""
        if self.size == 1:
            return [value]
        values = [None] * self.size if self.is_main else None
        dist.gather_object(value, values, dst=0)
        return values or []

    def broadcast_tensors(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor.data, src=0)


def launched_size() -> int:
    """How many processes a launcher such as `torchrun` has started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def launched_rank() -> int:
    return int(os.environ["RANK"]) if launched_size() > 1 else 0


def group_size(devices: int, device: torch.device) -> int:
    """How many processes will work together, after checking --devices."""
    if launched_size() > 1:
        if devices > 1:
            raise FerrymanError("torchrun has already started the processes. Leave out --devices.")
        return launched_size()
    present = {"cuda": torch.cuda.device_count(), "cpu": 64}.get(device.type, 1)
    if not 1 <= devices <= present:
        raise FerrymanError(
            f"--devices is {devices}, but this machine supports only 1 to {present} on "
            f"{device.type}. Use a number in that range."
        )
    return devices


@contextmanager
def start_group(devices: int, device: torch.device) -> Iterator[ProcessGroup]:
    """Join the launcher's processes, or start `devices` − 1 workers beside this process."""
    with ExitStack() as stack:
        if launched_size() > 1:
            local = int(os.environ.get("LOCAL_RANK", 0))
            group = stack.enter_context(
                join_group(device.type, local, launched_rank(), launched_size())
            )
        elif devices > 1:
            store = stack.enter_context(_workers(devices, device.type))
            group = stack.enter_context(join_group(device.type, 0, 0, devices, store))
        else:
            group = ProcessGroup(device)
        yield group


@contextmanager
def join_group(
    kind: str, local: int, rank: int, size: int, store: dist.Store | None = None
) -> Iterator[ProcessGroup]:
    device = torch.device(kind, local) if kind == "cuda" else torch.device(kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    try:
        # A launcher's processes can meet only once, so their group lasts as long as they do.
        if store is not None or not dist.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if kind == "cuda" else "gloo"
            dist.init_process_group(backend, store=store, rank=rank, world_size=size)
            if store is None:
                atexit.register(_leave)
        yield ProcessGroup(device, rank, size)
    except RuntimeError as error:
        if message := _explained(error):
            raise RunFailedError(f"Process {rank} of {size} {message}") from error
        raise
    finally:
        if store is not None:
            _leave()


def _explained(error: RuntimeError) -> str | None:
    """An explanation of a communication error, or None for any other error."""
    said = " ".join(str(error).split())
    if any(sign in said.lower() for sign in _SIGNS_OF_A_LOST_PEER):
        return (
            "lost contact with another process, which has probably died. "
            "Run the command again, and add --resume if it was `pretrain`."
        )
    if isinstance(error, dist.DistError) or "nccl" in said.lower() or "gloo" in said.lower():
        return (
            f"could not communicate with the other processes: {said[:500]} "
            "Set NCCL_DEBUG=INFO for details, or use a single device."
        )
    return None


def _leave() -> None:
    with suppress(Exception):  # The group may be broken, or gone already.
        dist.destroy_process_group()


@contextmanager
def _on_loopback() -> Iterator[None]:
    """Processes of one machine need not listen to the network."""
    unset = sys.platform == "linux" and _INTERFACE not in os.environ
    if unset:
        os.environ[_INTERFACE] = "lo"
    try:
        yield
    finally:
        if unset:
            del os.environ[_INTERFACE]


@contextmanager
def _workers(size: int, kind: str) -> Iterator[dist.Store]:
    threads = torch.get_num_threads()
    each = max(1, threads // size)
    with _on_loopback(), tempfile.TemporaryDirectory(prefix="ferryman-") as folder:
        store_file = str(Path(folder, "store"))
        store = dist.FileStore(store_file, size)
        workers = [
            subprocess.Popen(
                [sys.executable, "-m", _WORKER, store_file, kind, str(rank), str(size)],
                env=os.environ | {"OMP_NUM_THREADS": str(each)},
                stdout=subprocess.DEVNULL,
            )
            for rank in range(1, size)
        ]
        torch.set_num_threads(each)
        try:
            while not store.check([f"started {rank}" for rank in range(1, size)]):
                if any(worker.poll() is not None for worker in workers):
                    raise RunFailedError("A worker process did not start. Try --devices 1.")
                time.sleep(0.05)
            yield store
        finally:
            torch.set_num_threads(threads)
            for worker in workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(5)
                worker.kill()
                worker.wait()


def synchronise_batch_norm(network: nn.Module) -> None:
    """Make batch norms use the statistics of all processes. The weights and their keys stay.

    `SyncBatchNorm` would wait for the device at every layer, and break the compiled graph.
    """
    from timm.layers import BatchNormAct2d

    for module in network.modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d):
            module.__class__ = _SyncNorm
        elif type(module) is BatchNormAct2d:
            module.__class__ = _SyncNormAct


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return _summed(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _summed(gradient)


def _summed(values: Tensor) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total)
    return total


class _SyncNorm(_BatchNorm):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of axes after the channels will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        size, values = dist.get_world_size(), input.float()
        local = torch.var_mean(values, [0, *range(2, input.ndim)], correction=0, keepdim=True)
        local_variance, local_mean = (
            local[0].double(),
            local[1].double(),
        )  # The squares below cancel.
        moments = (
            _AllReduceSum.apply(torch.stack([local_mean, local_variance + local_mean**2])) / size
        )
        mean, variance = moments[0].float(), (moments[1] - moments[0] ** 2).float()
        if self.track_running_stats:
            with torch.no_grad():
                count, momentum = input.numel() // input.shape[1] * size, self.momentum or 0.1
                self.running_mean.lerp_(mean.flatten(), momentum)
                self.running_var.lerp_(variance.flatten() * count / (count - 1), momentum)
                self.num_batches_tracked += 1
        scale = (variance + self.eps).rsqrt()
        if not self.affine:
            return ((values - mean) * scale).to(input.dtype)
        scale = scale * self.weight.view_as(mean)
        return ((values - mean) * scale + self.bias.view_as(mean)).to(input.dtype)


class _SyncNormAct(_SyncNorm):
    """For timm's layer that holds its own activation."""

    act: nn.Module
    drop: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))
