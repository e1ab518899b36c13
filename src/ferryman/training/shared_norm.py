"""Batch normalisation over the whole team's batch."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def share_batch_norm(network: nn.Module) -> None:
    """Make its statistics global. The weights and their keys stay.

    `SyncBatchNorm` would wait for the device at every layer, and break the compiled graph.
    """
    from timm.layers import BatchNormAct2d

    for module in network.modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d):
            module.__class__ = _SharedNorm
        elif type(module) is BatchNormAct2d:
            module.__class__ = _SharedNormAct


class _SumOverTeam(torch.autograd.Function):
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


class _SharedNorm(_BatchNorm):
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def _check_input_dim(self, input: Tensor) -> None:
        """Any number of axes after the channels will do."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        size, values = dist.get_world_size(), input.float()
        own = torch.var_mean(values, [0, *range(2, input.ndim)], correction=0, keepdim=True)
        own_variance, own_mean = own[0].double(), own[1].double()  # The squares below cancel.
        moments = _SumOverTeam.apply(torch.stack([own_mean, own_variance + own_mean**2])) / size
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


class _SharedNormAct(_SharedNorm):
    """For timm's layer that holds its own activation."""

    act: nn.Module
    drop: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))
