"""Capture a function of device tensors in CUDA graphs, and replay it at the cost of one launch."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

from ferryman.core.errors import cause_of
from ferryman.core.warnings import warn


class Replay:
    """Calls `work` through CUDA graphs. Calls with one key must run the same device operations.

    Each call does the work exactly once. A key's first call lets libraries tune themselves and make
    their state, its second shows whether the work waits for the device, and its third is captured.
    The outputs hold until the next call.
    """

    def __init__(self, work: Callable[..., Any], device: torch.device) -> None:
        self._work, self._stream = work, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        self._calls: Counter[Hashable] = Counter()
        self._inputs: list[Tensor] = []
        self._gave_up = False
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}

    def __call__(self, key: Hashable, inputs: Sequence[Tensor]) -> Any:
        self._inputs = self._inputs or [each.clone() for each in inputs]
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        self._calls[key] += 1
        if self._gave_up or self._calls[key] == 1:
            return self._directly()
        if self._calls[key] == 2:
            return self._watched()
        if key not in self.graphs and not self._captured(key):
            return self._directly()
        graph, outputs = self.graphs[key]
        graph.replay()
        return outputs

    def _captured(self, key: Hashable) -> bool:
        """Capturing runs nothing on the device, so after a failure the work is still to be done."""
        graph, current = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        try:
            with torch.cuda.graph(graph, self._pool, self._stream, "thread_local"):
                outputs = self._work(*self._inputs)
        except RuntimeError as error:
            torch.cuda.set_stream(current)  # A capture that fails as it ends does not restore it.
            self._gave_up = True
            warn(
                f"The step could not be captured ({cause_of(error)}), so training continues "
                "without CUDA graphs."
            )
            return False
        self.graphs[key] = graph, outputs
        return True

    def _directly(self) -> Any:
        """On the stream that will be captured, since autograd remembers streams."""
        current = torch.cuda.current_stream()
        self._stream.wait_stream(current)
        with torch.cuda.stream(self._stream):
            outputs = self._work(*self._inputs)
        current.wait_stream(self._stream)
        return outputs

    def _watched(self) -> Any:
        """Work that waits cannot be captured, and is better found before a capture fails."""
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self._directly()
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        for each in caught or ():
            if "called a synchronizing" in str(each.message) and not self._gave_up:
                self._gave_up = True
                warn(
                    f"A step waits for the GPU ({each.filename}, line {each.lineno}), so training "
                    "continues without CUDA graphs."
                )
        return outputs
