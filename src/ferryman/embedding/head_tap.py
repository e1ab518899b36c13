"""See what goes into a module's last linear layer, without knowing how the module is built."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_aten = torch.ops.aten
_LINEAR = (functional.linear, _aten.linear.default)
_CONVOLUTION = (functional.conv2d, _aten.conv2d.default, _aten.convolution.default)
_SIGMOID = (torch.sigmoid, functional.sigmoid, Tensor.sigmoid, _aten.sigmoid.default)


class HeadTap(TorchFunctionMode):
    """Watches calls, not submodules, so it also sees functional heads and exported graphs."""

    def __init__(self) -> None:
        super().__init__()
        self.features: Tensor | None = None
        self.result: Tensor | None = None
        self.width = 0  # Of that layer's output.
        self.is_linear = self.sigmoid_follows = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        with_bias_first = func is _aten.addmm.default
        if args and (with_bias_first or func in _LINEAR or func in _CONVOLUTION):
            self.features, self.result = args[with_bias_first], result
            self.is_linear, self.sigmoid_follows = func not in _CONVOLUTION, False
            self.width = result.shape[-1 if self.is_linear else 1]
        elif func in _SIGMOID:
            self.sigmoid_follows = True
        return result
