"""Batch normalisation over the whole team's batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def share_batch_norm(network: nn.Module, device: torch.device) -> nn.Module:
    """A network with the same weights and state keys, whose statistics are global."""
    if any(
        hasattr(module, "act") and isinstance(module, _BatchNorm) for module in network.modules()
    ):
        from timm.layers import convert_sync_batchnorm  # It keeps timm's fused activations.

        return convert_sync_batchnorm(network) if device.type == "cuda" else network
    if device.type == "cuda":
        return nn.SyncBatchNorm.convert_sync_batchnorm(network)
    for module in network.modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d):
            module.__class__ = _SharedCpuNorm  # PyTorch's own is for GPUs only.
    return network


class _SumOverTeam(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverTeam.apply(gradient)


class _SharedCpuNorm(_BatchNorm):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of axes after the channels will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        axes = [0, *range(2, input.ndim)]
        count = input.numel() // input.shape[1] * dist.get_world_size()
        mean = _SumOverTeam.apply(input.sum(axes, keepdim=True)) / count
        centred = input - mean
        variance = _SumOverTeam.apply(centred.square().sum(axes, keepdim=True)) / count
        with torch.no_grad():
            momentum = self.momentum or 0.1
            self.running_mean.lerp_(mean.flatten(), momentum)
            self.running_var.lerp_(variance.flatten() * count / (count - 1), momentum)
            self.num_batches_tracked += 1
        scale = (variance + self.eps).rsqrt()
        if not self.affine:
            return centred * scale
        return centred * (scale * self.weight.view_as(mean)) + self.bias.view_as(mean)
