"""Form a team: from `torchrun`'s processes, or by starting helpers beside this one."""

import atexit
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch
import torch.distributed as dist

from ferryman.core.errors import FerrymanError, RunFailedError
from ferryman.training.team import Team

_WORKER = "ferryman.training.worker"
_INTERFACE = "GLOO_SOCKET_IFNAME"
_SIGNS_OF_A_LOST_PEER = (
    "closed by peer",
    "reset by peer",
    "broken pipe",
    "remote process exited",
    "ncclremoteerror",
)


def launched_size() -> int:
    """How many processes a launcher such as `torchrun` has started."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def launched_rank() -> int:
    return int(os.environ["RANK"]) if launched_size() > 1 else 0


def team_size(devices: int, device: torch.device) -> int:
    if launched_size() > 1:
        if devices > 1:
            raise FerrymanError("torchrun has already started the processes. Leave out --devices.")
        return launched_size()
    present = {"cuda": torch.cuda.device_count(), "cpu": 64}.get(device.type, 1)
    if not 1 <= devices <= present:
        raise FerrymanError(f"--devices is {devices}. With {device.type} here, use 1 to {present}.")
    return devices


@contextmanager
def form_team(devices: int, device: torch.device) -> Iterator[Team]:
    with ExitStack() as stack:
        if launched_size() > 1:
            local = int(os.environ.get("LOCAL_RANK", 0))
            team = stack.enter_context(joined(device.type, local, launched_rank(), launched_size()))
        elif devices > 1:
            store = stack.enter_context(_helpers(devices, device.type))
            team = stack.enter_context(joined(device.type, 0, 0, devices, store))
        else:
            team = Team(device)
        yield team


@contextmanager
def joined(
    kind: str, local: int, rank: int, size: int, store: dist.Store | None = None
) -> Iterator[Team]:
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
        yield Team(device, rank, size)
    except RuntimeError as error:
        if message := _explained(error):
            raise RunFailedError(f"Process {rank} of {size} {message}") from error
        raise
    finally:
        if store is not None:
            _leave()


def _explained(error: RuntimeError) -> str | None:
    """What a fault of communication means. Any other error gives None."""
    said = " ".join(str(error).split())
    if any(sign in said.lower() for sign in _SIGNS_OF_A_LOST_PEER):
        return (
            "lost contact with another, which has probably died. "
            "Run the command again, with --resume if it was pretraining."
        )
    if isinstance(error, dist.DistError) or "nccl" in said.lower() or "gloo" in said.lower():
        return (
            f"could not communicate with the others: {said[:500]} "
            "NCCL_DEBUG=INFO tells more. One device needs no communication."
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
def _helpers(size: int, kind: str) -> Iterator[dist.Store]:
    threads = torch.get_num_threads()
    each = max(1, threads // size)
    with _on_loopback(), tempfile.TemporaryDirectory(prefix="ferryman-") as folder:
        meeting = str(Path(folder, "meeting"))
        store = dist.FileStore(meeting, size)
        helpers = [
            subprocess.Popen(
                [sys.executable, "-m", _WORKER, meeting, kind, str(rank), str(size)],
                env=os.environ | {"OMP_NUM_THREADS": str(each)},
                stdout=subprocess.DEVNULL,
            )
            for rank in range(1, size)
        ]
        torch.set_num_threads(each)
        try:
            while not store.check([f"started {rank}" for rank in range(1, size)]):
                if any(helper.poll() is not None for helper in helpers):
                    raise RunFailedError("A helper process did not start. Try --devices 1.")
                time.sleep(0.05)
            yield store
        finally:
            torch.set_num_threads(threads)
            for helper in helpers:
                with suppress(subprocess.TimeoutExpired):
                    helper.wait(5)
                helper.kill()
                helper.wait()
