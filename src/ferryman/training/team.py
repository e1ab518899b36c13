"""Communication between the processes of one run."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Team:
    """The processes that work together. A group of one needs no communication."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the main process writes and reports."""
        return self.rank == 0

    def share(self, n: int) -> slice:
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

    def largest(self, *values: float) -> list[float]:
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

    def to_leader(self, value: Any) -> list[Any]:
        """The values of all processes in the main one, and an empty list in the others."""
        if self.size == 1:
            return [value]
        values = [None] * self.size if self.leads else None
        dist.gather_object(value, values, dst=0)
        return values or []

    def broadcast_tensors(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor.data, src=0)
