"""Choose a device and prepare the process to compute on it."""

import ctypes
import platform
from functools import cache
from pathlib import Path

import torch

from ferryman.core.errors import FerrymanError

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's parameters.


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        device = torch.device(str(name))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FerrymanError(
            f"--device {name!r} is not available here. Leave it out to use the best one present, "
            "or give cpu, mps, cuda or cuda:N."
        ) from error
    if device.type == "cpu":
        keep_freed_memory()
    return device


def describe_hardware(device: torch.device) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    threads = torch.get_num_threads()
    cpu = f"{names[0] if names else platform.processor()}, {threads} thread{'s' * (threads > 1)}"
    return f"{torch.cuda.get_device_name(device)}; {cpu}" if device.type == "cuda" else cpu


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_TRIM_THRESHOLD, _MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, 2**30)
