"""The network that a CPU trains by default: a whitening stem, and four small convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PATCH = 3
_VARIANCE_FLOOR = 0.01  # Or the filters of the faintest components would only amplify noise.


class WhiteningStem(nn.Module):
    """A fixed first layer: the whitened principal components of 3 × 3 patches, in both signs.

    It is not trained, so no gradient is needed where the image is largest and one costs most.
    """

    filters: Tensor

    def __init__(self, components: int) -> None:
        super().__init__()
        self.register_buffer("filters", torch.zeros(2 * components, 3, _PATCH, _PATCH))

    def fit(self, images: Tensor) -> None:
        """Compute the filters from images that are normalised as the network will see them."""
        patches = functional.unfold(images.double(), _PATCH, padding=1, stride=2).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        leading = (axes / (variances + _VARIANCE_FLOOR).sqrt()).T.flip(0)[: len(self.filters) // 2]
        self.filters.copy_(torch.cat([leading, -leading]).view_as(self.filters))

    def forward(self, images: Tensor) -> Tensor:
        return functional.max_pool2d(functional.conv2d(images, self.filters, padding=1), 2).relu()


def smallnet(components: int, layers: list[list[int]]) -> nn.Module:
    """Build the network. Each layer is given as its channels, kernel size and stride."""
    parts: list[nn.Module] = [WhiteningStem(components)]
    before = 2 * components
    for after, kernel, stride in layers:
        convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=False)
        parts += [convolution, nn.BatchNorm2d(after), nn.ReLU(True)]
        before = after
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten())
