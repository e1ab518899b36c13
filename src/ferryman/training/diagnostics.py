"""Figures that show whether a run is healthy."""

import torch
from torch import Tensor
from torch.nn import functional

_LEAST_SPREAD = 0.05
_LEAST_RANK = 1.5


def spread_and_rank(points: Tensor) -> tuple[float, float]:
    """The root mean square distance of the unit vectors from their mean, and their effective rank.

    The rank is the exponential of the entropy of the variance's shares along the principal axes.
    """
    units = functional.normalize(points[:512].float().cpu(), dim=1)
    centred = units - units.mean(dim=0)
    narrow = centred if len(centred) >= centred.shape[1] else centred.T
    variances = torch.linalg.eigvalsh((narrow.T @ narrow).double().nan_to_num()).clamp(min=0)
    total = variances.sum().clamp(min=1e-30)
    rank = torch.special.entr(variances / total).sum().exp()
    return float((total / len(units)).sqrt()), float(rank)


def collapse_warning(row: dict[str, float], batch_size: int) -> str | None:
    narrow = min(row["spread"], row["head_spread"]) < _LEAST_SPREAD
    if not (narrow or (row["effective_rank"] < _LEAST_RANK and batch_size >= 16)):
        return None
    return (
        f"The embeddings are collapsing at step {row['step']}: their spread is {row['spread']:.3f} "
        f"({row['head_spread']:.3f} after the head) and their effective rank "
        f"{row['effective_rank']:.1f}. Lower --lr, and check that the images differ."
    )
