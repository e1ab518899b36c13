"""LARS, from "Large Batch Training of Convolutional Networks", with its trust ratio clipped.

timm's version reads the rate on the host, so a CUDA graph could not change it.
"""

from typing import Any

import torch


class Lars(torch.optim.SGD):
    """SGD whose rate for a decayed layer is at most `trust` × its norm / its gradient's norm."""

    def __init__(self, groups: Any, lr: float, momentum: float, trust: float, fused: bool) -> None:
        # The decay is scaled with the gradient, so SGD must not add it again.
        groups = [{"params": each["params"], "decay": each["weight_decay"]} for each in groups]
        super().__init__(groups, lr, momentum, fused=fused)
        self._trust = trust

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            layers = [weights for weights in group["params"] if weights.grad is not None]
            if not (layers and (decay := group["decay"])):
                continue
            gradients = [weights.grad for weights in layers]
            norms, slopes = (torch.stack(torch._foreach_norm(each)) for each in (layers, gradients))
            ratios = self._trust * norms / (slopes + decay * norms + 1e-8)
            ratios = torch.where((norms > 0) & (slopes > 0), ratios, 1) / group["lr"]
            torch._foreach_add_(gradients, layers, alpha=decay)
            torch._foreach_mul_(gradients, ratios.clamp(max=1).unbind())
        return super().step(closure)
