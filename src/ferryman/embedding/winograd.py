"""3 × 3 convolutions with a quarter of the multiplications, for a frozen network on a CPU.

This is F(4 × 4, 3 × 3) of "Fast Algorithms for Convolutional Neural Networks".
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# With fewer channels the transforms cost what is saved. With more, the kernels take much memory.
_CHANNELS = range(128, 513)
_LEAST_FILLED = 0.7  # The fraction of the tiles that the feature map must cover.
_POINTS = (0, 1, -1, 2, -0.5)  # These round less than the usual ±2.
_AT_ONE = 7  # The product at the points (1, 1), which every output adds once.


def _powers(count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at the points and at infinity."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_OUTPUT, _KERNEL, _INPUT = (
    torch.tensor(np.kron(each, each), dtype=torch.float32)
    for each in (_powers(4).T, _powers(3), np.linalg.inv(_powers(6)).T)
)


class WinogradConv2d(nn.Conv2d):
    kernels: Tensor

    def forward(self, input: Tensor) -> Tensor:
        n, channels, height, width = input.shape
        down, across = -(-height // 4), -(-width // 4)
        if height * width < _LEAST_FILLED * 16 * down * across:
            return super().forward(input)
        margins = (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height)
        padded = functional.pad(input.permute(0, 2, 3, 1), margins)
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, 5).reshape(-1, 36, channels)
        products = _each_by(_INPUT, tiles).transpose(0, 1).bmm(self.kernels)
        if self.bias is not None:
            products[_AT_ONE] += self.bias
        tiles = _each_by(_OUTPUT, products.transpose(0, 1)).view(n, down, across, 4, 4, -1)
        whole = tiles.transpose(2, 3).reshape(n, 4 * down, 4 * across, -1)
        return whole[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _each_by(matrix: Tensor, tiles: Tensor) -> Tensor:
    return matrix.expand(len(tiles), -1, -1).bmm(tiles)


@torch.no_grad()
def use_winograd(network: nn.Module) -> None:
    """Change the layers that gain from it in place. Their weights must not change afterwards."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _gains(layer):
            kernels = _KERNEL @ layer.weight.permute(2, 3, 1, 0).reshape(9, -1)
            layer.__class__ = WinogradConv2d
            layer.kernels = nn.Parameter(kernels.view(36, layer.in_channels, -1), False)


def _gains(layer: nn.Conv2d) -> bool:
    return (
        layer.kernel_size == (3, 3)
        and layer.stride == layer.dilation == layer.padding == (1, 1)
        and (layer.groups, layer.padding_mode) == (1, "zeros")
        and layer.in_channels in _CHANNELS
        and layer.out_channels in _CHANNELS
    )
