"""Choose a device, and set its precision and algorithms for the length of a block."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import torch

from ferryman.core.errors import FerrymanError, counted

_FEWEST_PIXELS_FOR_BFLOAT16 = 2**18


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        mps = torch.backends.mps.is_available()
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        device = torch.device(str(name))
        if device.type == "cuda" and "LOCAL_RANK" in os.environ and device.index is None:
            # Or each of a launcher's processes would keep a context on the first GPU.
            device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise FerrymanError(
            f"--device {name!r} is not available here. Leave it out to use the best available one, "
            "or give cpu, mps, cuda or cuda:N."
        ) from error
    return device


def trains_in_bfloat16(device: torch.device, pixels_per_step: int) -> bool:
    """Whether the device computes in it natively. A CPU gains nothing on very small steps."""
    if (chosen := os.environ.get("FERRYMAN_BFLOAT16", "")) not in ("", "0", "1"):
        raise FerrymanError(f"FERRYMAN_BFLOAT16 is {chosen!r}. Set it to 0 or 1, or unset it.")
    if chosen:
        return chosen == "1"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    native = any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))
    return device.type == "cpu" and native and pixels_per_step >= _FEWEST_PIXELS_FOR_BFLOAT16


def fastest_convolutions() -> AbstractContextManager[None]:
    """Let cuDNN time its algorithms, unless the caller has asked for repeatable results."""
    cudnn = torch.backends.cudnn
    return _setting(cudnn, "benchmark", cudnn.benchmark or not cudnn.deterministic)


class _FullFloat32:
    """torch's switches are global, so the first thread in sets them and the last restores them."""

    def __init__(self) -> None:
        self._lock, self._users, self._restore = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._restore.enter_context(_without_tf32())
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._restore.close()


_FULL_FLOAT32 = _FullFloat32()


def full_float32() -> AbstractContextManager[None]:
    """Rule out TF32, cuDNN's default, whose rounding would make a GPU's embeddings differ."""
    return _FULL_FLOAT32


@contextmanager
def _without_tf32() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as stack:
        before = [(part, part.fp32_precision) for part in (cudnn.conv, cudnn.rnn)]
        for part, precision in before:
            stack.callback(setattr, part, "fp32_precision", precision)
        # `cudnn.flags()` in a user's module raises unless the older switch agrees with both parts.
        with suppress(RuntimeError):  # The caller may have set them at odds already.
            stack.enter_context(_setting(cudnn, "allow_tf32", False))
        for part, _ in before:
            part.fp32_precision = "ieee"
        with _setting(torch.backends.cuda.matmul, "fp32_precision", "ieee"):
            yield


@contextmanager
def _setting(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def describe_hardware(device: torch.device) -> str:
    cpu = (
        f"{torch.cpu.get_capabilities()['cpu_name']}, {counted(torch.get_num_threads(), 'thread')}"
    )
    return f"{torch.cuda.get_device_name(device)}; {cpu}" if device.type == "cuda" else cpu
