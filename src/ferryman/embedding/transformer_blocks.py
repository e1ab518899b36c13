"""DINOv2's blocks with fewer passes over memory, for a frozen network on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.encoders.hf_models import TransformersBackbone

_MODEL_TYPES = ("dinov2", "dinov2_with_registers")
_ROUNDING = 1e-4


class _Linear(nn.Module):
    """Its weights are transposed, and its bias is added in place. Both are quicker on a CPU."""

    def __init__(self, layers: list[nn.Linear], scale: Tensor | float = 1.0) -> None:
        super().__init__()
        weight = torch.cat([each.weight.T for each in layers], dim=1) * scale
        self.weight = nn.Parameter(weight.contiguous(), False)
        self.bias = nn.Parameter(torch.cat([each.bias for each in layers]) * scale, False)

    def forward(self, tokens: Tensor) -> Tensor:
        return (tokens @ self.weight).add_(self.bias)


class FusedBlock(nn.Module):
    """One product gives the queries, keys and values, and the layer scales are in the weights."""

    def __init__(self, block: nn.Module, heads: int) -> None:
        super().__init__()
        # Versions of transformers name these differently, but keep their order.
        *inputs, output, up, down = (m for m in block.modules() if isinstance(m, nn.Linear))
        self.norm1, self.norm2 = (m for m in block.modules() if isinstance(m, nn.LayerNorm))
        first, second = (w for name, w in block.named_parameters() if "layer_scale" in name)
        self.inputs, self.output = _Linear(inputs), _Linear([output], first)
        self.up, self.down = _Linear([up]), _Linear([down], second)
        self.heads, self.class_token_only = heads, False

    def forward(self, tokens: Tensor, *_: Any, **__: Any) -> Tensor:
        queries, keys, values = (
            each.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in self.inputs(self.norm1(tokens)).chunk(3, dim=2)
        )
        if self.class_token_only:
            queries, tokens = queries[:, :, :1], tokens[:, :1]
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        tokens = self.output(attended.transpose(1, 2).flatten(2)).add_(tokens)
        return self.down(_gelu(self.up(self.norm2(tokens)))).add_(tokens)


def _gelu(values: Tensor) -> Tensor:
    return functional.gelu(values) if torch.jit.is_tracing() else torch.ops.aten.gelu_(values)


@torch.no_grad()
def fuse_blocks(backbone: nn.Module, with_patches: bool) -> None:
    """Change the blocks in place. Without patches, the last one computes only the class token."""
    for each in backbone.modules():
        if isinstance(each, TransformersBackbone) and each.model.config.model_type in _MODEL_TYPES:
            blocks = [_fuse(block, each.model.config) for block in each.model.encoder.layer]
            if each is backbone and blocks[-1] and not with_patches:  # Its stages are not read.
                blocks[-1].class_token_only = True


def _fuse(block: Any, config: Any) -> FusedBlock | None:
    """A block that computes something else, such as one with SwiGLU, is left as it is."""
    tokens = torch.randn(1, 5, config.hidden_size, generator=torch.Generator().manual_seed(0))
    try:
        fused = FusedBlock(block, config.num_attention_heads).eval()
        exact = block(tokens) - tokens
        if not (fused(tokens) - tokens - exact).norm() <= _ROUNDING * exact.norm():
            return None
    except (RuntimeError, TypeError, ValueError):
        return None
    # The block itself stays, because transformers finds the hidden states by its class.
    block._modules.clear()
    block.fused, block.forward = fused, fused.forward
    return fused
