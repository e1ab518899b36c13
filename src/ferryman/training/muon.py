"""Muon, from "Muon: An optimizer for hidden layers in neural networks", at constant weight norms.

torch's and timm's versions work in bfloat16, which most CPUs only emulate.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

# With these, a rate that suits AdamW suits Muon too, so --lr means much the same for both.
_MATRIX_RATE, _VECTOR_RATE = 25, 10
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_TINY = 1e-12


class Muon(torch.optim.Optimizer):
    """A matrix moves by a share of its norm along its orthogonalised momentum, and keeps the norm.

    Where normalisation follows a layer, that makes weight decay needless. Vectors step as in Adam.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is not None:
                    move = self._move_matrix if weights.ndim > 1 else self._move_vector
                    move(weights, weights.grad, group)

    def _move_matrix(self, weights: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        lr, beta = group["lr"], group["betas"][0]
        ahead = gradient.lerp(self._average(weights, "momentum", gradient, beta), beta)
        direction = orthogonalised(ahead.flatten(1)).view(weights.shape)
        norm = weights.norm()
        norm = torch.where(norm > 0, norm, 1)  # Or a layer that starts at zero would stay there.
        weights.sub_(direction * (_MATRIX_RATE * lr * norm / (direction.norm() + _TINY)))
        weights.mul_((1 - lr * group["weight_decay"]) * norm / (weights.norm() + _TINY))

    def _move_vector(self, weights: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        momentum = self._average(weights, "momentum", gradient, group["betas"][0])
        squares = self._average(weights, "squares", gradient.square(), group["betas"][1])
        weights.addcdiv_(momentum, squares.sqrt() + 1e-8, value=-_VECTOR_RATE * group["lr"])

    def _average(self, weights: Tensor, slot: str, latest: Tensor, beta: float) -> Tensor:
        state = self.state[weights]
        if slot not in state:
            state[slot] = torch.zeros_like(weights)
        return state[slot].lerp_(latest, 1 - beta)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values raised to about 1, but for the very smallest."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    unit = matrix / (matrix.norm() + _TINY)
    # The exact way takes a CPU half the time, but would make the host wait for a GPU.
    if unit.is_cpu:
        with suppress(torch.linalg.LinAlgError):
            return by_eigenvectors(unit)
    return by_iteration(unit)


def by_eigenvectors(wide: Tensor) -> Tensor:
    squares, axes = torch.linalg.eigh(wide @ wide.T)
    gains = (squares.clamp(min=0) + 1e-6 * squares[-1] + _TINY).rsqrt()
    return (axes * gains) @ axes.T @ wide


def by_iteration(wide: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        wide = wide.addmm(gram.addmm(gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide
