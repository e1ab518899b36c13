"""The processes that work together. A team of one needs no communication."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes and reports."""
        return self.rank == 0

    def share(self, n: int) -> slice:
        return slice(n * self.rank // self.size, n * (self.rank + 1) // self.size)

    def gather(self, own: Tensor) -> Tensor:
        """Every process's rows in order. Gradients flow into this process's rows alone.

        Each process then computes the whole loss, and the gradients add up to the whole gradient.
        """
        if self.size == 1:
            return own
        pieces = [torch.empty_like(own) for _ in range(self.size)]
        dist.all_gather(pieces, own.detach().contiguous())
        pieces[self.rank] = own
        return torch.cat(pieces)

    def largest(self, *values: float) -> list[float]:
        """Agree on clocks and flags, through the host, so that no GPU is waited for."""
        if self.size == 1:
            return list(values)
        agreed = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(agreed, dist.ReduceOp.MAX)
        return agreed.tolist()

    def from_leader(self, value: Any = None) -> Any:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, src=0, device=torch.device("cpu"))
        return box[0]

    def to_leader(self, value: Any) -> list[Any]:
        """Every process's value for the leader, and nothing for the others."""
        if self.size == 1:
            return [value]
        values = [None] * self.size if self.leads else None
        dist.gather_object(value, values, dst=0)
        return values or []

    def copy_from_leader(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor.data, src=0)
