"""Round a layer's weights to int8, and find the bias that makes up for the rounding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

# Weights get 7 bits, since x86 without VNNI saturates on the sum of two full products.
_LEVELS = 64
_LARGEST_BIAS = 2**30  # In steps of the products, which are summed in 32 bits.
_SMALLEST_SCALE = 1e-2  # Of the largest, so that a channel that was silent is not blown up.


@dataclass(frozen=True)
class Rounded:
    """Output channel i has the weights `steps[i] * levels[i]`, and `shift[i]` more bias."""

    levels: np.ndarray
    steps: np.ndarray
    shift: np.ndarray


def rounded_convolution(
    weights: np.ndarray, bias_in_steps: np.ndarray, mean_input: np.ndarray, padded: bool
) -> Rounded:
    """`bias_in_steps` is in steps of the input, and `mean_input` is a map (C, H, W).

    The shift keeps each channel's mean, as in "Data-Free Quantization Through Weight Equalization
    and Bias Correction". On images with little contrast, that is most of the error.
    """
    steps = np.maximum(_steps(weights), np.abs(bias_in_steps) / _LARGEST_BIAS).astype(np.float32)
    levels = balanced(weights / steps[:, None, None, None])
    lost = torch.from_numpy(weights - levels * steps[:, None, None, None])
    margins = [side // 2 * padded for side in weights.shape[2:]]
    groups = len(mean_input) // weights.shape[1]
    shifts = functional.conv2d(torch.from_numpy(mean_input), lost, None, 1, margins, 1, groups)
    return Rounded(levels, steps, shifts.mean(dim=(1, 2)).numpy())


def rounded_matrix(weights: np.ndarray, mean_input: np.ndarray) -> Rounded:
    """`weights` is (outputs, inputs)."""
    steps = _steps(weights)
    levels = np.round(weights / steps[:, None])
    return Rounded(levels.astype(np.int8), steps, (weights - levels * steps[:, None]) @ mean_input)


def channel_scales(weights: np.ndarray, largest_input: np.ndarray) -> np.ndarray:
    """What to divide each input channel by, and to multiply its weights by.

    A few large channels would otherwise leave the rest no levels. This follows "SmoothQuant:
    Accurate and Efficient Post-Training Quantization for Large Language Models".
    """
    sizes, norms = (
        np.maximum(each, _SMALLEST_SCALE * each.max() + 1e-12)
        for each in (largest_input, np.linalg.norm(weights, axis=0))
    )
    return np.sqrt(sizes / norms)


def balanced(weights: np.ndarray) -> np.ndarray:
    """Round to integers so that the errors cancel within each kernel and each filter.

    Neighbouring pixels are alike and activations are positive, so errors would otherwise add up.
    The idea is that of "SQuant: On-the-Fly Data-Free Quantization via Diagonal Hessian
    Approximation".
    """
    kernels = weights.reshape(*weights.shape[:2], -1)
    sums = kernels.sum(axis=2)
    rounded = _rounded_to_sum(kernels, _rounded_to_sum(sums, sums.sum(axis=1).round()))
    return rounded.clip(-_LEVELS, _LEVELS).astype(np.int8).reshape(weights.shape)


def _rounded_to_sum(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Round values so that they add up to `totals` on the last axis, by largest remainders."""
    floors, raised = np.floor(values), np.empty(values.shape, bool)
    in_order = np.arange(values.shape[-1]) < (totals - floors.sum(axis=-1))[..., None]
    np.put_along_axis(raised, np.argsort(floors - values), in_order, axis=-1)
    return floors + raised


def _steps(weights: np.ndarray) -> np.ndarray:
    return np.abs(weights).reshape(len(weights), -1).max(axis=1).clip(1e-20) / _LEVELS
