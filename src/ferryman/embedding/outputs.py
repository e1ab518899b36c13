"""Interpret the outputs of a third-party network as embeddings and logits."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, counted
from ferryman.embedding.network import Arrays, NoClassifierError

FEATURE_NAMES = ("embeddings", "features", "pooler_output", "image_embeds")
_SCORE_NAMES = ("logits", "probabilities")
_SMALLEST_PROBABILITY = 1e-38


def score_output(widths: Mapping[str, Any], classes: list[str] | None) -> str:
    """Return the name of the output that scores the classes, given each output's width."""
    named = [name for name in _SCORE_NAMES if name in widths]
    fitting = [name for name, width in widths.items() if classes and width == len(classes)]
    others = [name for name in widths if name not in FEATURE_NAMES]
    return [*named, *fitting, *others, *widths][0]


def pooled(values: Any, aspect: float = 1.0, channels_last: bool = False) -> Any:
    """Average tokens (N, T, C) or a feature map into one vector per image, as array or tensor.

    The spatial axes of a map are those with the input's `aspect`, its height over its width. If
    both pairs of axes have it, `channels_last` decides.
    """
    if values.ndim == 4:
        _, a, b, c = values.shape
        first, last = (abs(math.log(int(h) / int(w) / aspect)) for h, w in ((b, c), (a, b)))
        return values.mean(
            axis=(1, 2) if last < first or (last == first and channels_last) else (2, 3)
        )
    if values.ndim > 2:
        return values.mean(axis=1)
    return values if values.ndim == 2 else values[:, None]


def as_logits(scores: np.ndarray, after_sigmoid: bool, name: str) -> np.ndarray:
    """Convert logits or probabilities to logits. One column scores the second of two classes."""
    if sum(side > 1 for side in scores.shape[1:]) > 1 or scores.dtype.kind != "f":
        raise NoClassifierError(
            name,
            f"it gives {scores.dtype} of shape {scores.shape[1:]} per image, and not one logit "
            "or probability per class",
        )
    scores = scores.reshape(len(scores), -1).astype(float)
    if np.isnan(scores).any() or np.isposinf(scores).any():
        raise FerrymanError(f"{name} gives NaN or infinity. Check its weights, --mean and --std.")
    if after_sigmoid:
        scores = _log(scores) - _log(1 - scores)
    elif scores.shape[1] > 1 and (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=2e-3):
        scores = _log(scores)
    scores = np.nan_to_num(scores, neginf=np.log(_SMALLEST_PROBABILITY))
    return np.pad(scores, ((0, 0), (1, 0))) if scores.shape[1] == 1 else scores


def in_allowed_batches(run: Callable[[Any], Arrays], batch: Any, least: int, most: int) -> Arrays:
    """Split and pad a batch for a network that was exported for certain batch sizes."""
    done = []
    for start in range(0, len(batch), most):
        piece = batch[start : start + most]
        padded = piece if len(piece) >= least else piece[np.arange(least) % len(piece)]
        done.append({key: values[: len(piece)] for key, values in run(padded).items()})
    return {key: np.concatenate([each[key] for each in done]) for key in done[0]}


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.clip(_SMALLEST_PROBABILITY))


def check_outputs(arrays: Arrays, name: str, classes: list[str] | None) -> None:
    if not arrays:
        raise FerrymanError(
            f"{name} gives only class scores, so it cannot be an --encoder. "
            "Pass it as --model, with another network as --encoder."
        )
    if classes and "logits" in arrays and (width := arrays["logits"].shape[1]) != len(classes):
        raise FerrymanError(
            f"{name} scores {counted(width, 'class', 'classes')}, but {len(classes):,} are named. "
            "Give --classes one name per class, in order."
        )


def training_mode_error(name: str) -> FerrymanError:
    return FerrymanError(
        f"{name} is in training mode, so an image's result would be random or depend on its batch. "
        "Call model.eval() and export it again, or remove the layer that draws random numbers."
    )
