"""Interpret a third-party network's outputs: its embeddings, its logits and its class names."""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, cause_of, counted
from ferryman.core.labels import class_name, without_numbers
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn
from ferryman.embedding.network import Arrays, NoClassifierError

FEATURE_NAMES = ("embeddings", "features", "pooler_output", "image_embeds")
_SCORE_NAMES = ("logits", "probabilities")
_SMALLEST_PROBABILITY = 1e-38
_REMEDY = "List the class of each output, in order, one per line or as JSON."
_IMAGENET_TWINS = ({134: "bird", 517: "machine"}, {638: "tights", 639: "tank suit"})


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


def class_names(given: Any, source: str = "--classes") -> list[str] | None:
    """Read class names from a file, a sequence, or a mapping between positions and names."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        source = f"--classes {os.fspath(given)}"
        given = _read(Path(given), source)
    if isinstance(given, Mapping):
        given = _in_order(given.get("id2label", given), source)
    names = [class_name(name) for name in given] if hasattr(given, "__len__") else []
    if len(set(names)) < 2 or None in names:
        raise FerrymanError(f"{source} has a blank name, or fewer than two classes. {_REMEDY}")
    return disambiguated([str(name) for name in names])


def disambiguated(names: list[str]) -> list[str]:
    """Rename ImageNet's two pairs of equal names, which would otherwise count as one class."""
    names = [*names]
    for pair in _IMAGENET_TWINS if len(names) == 1_000 else ():
        if len({names[position].casefold() for position in pair}) == 1:
            for position, meaning in pair.items():
                names[position] += f" ({meaning})"
    return names


def _read(path: Path, source: str) -> Any:
    try:
        text, unicode = decode_text(path.read_bytes(), source)
        lines = [line.strip() for line in text.strip().splitlines()]
        if not unicode:
            warn(not_unicode(source, lines))
        return json.loads(text) if path.suffix.lower() == ".json" else without_numbers(lines)
    except OSError as error:
        raise FerrymanError(
            f"{source} cannot be read: {error.strerror}. Check the path."
        ) from error
    except ValueError as error:
        raise FerrymanError(f"{source} cannot be read ({cause_of(error)}). {_REMEDY}") from error


def _in_order(table: Mapping[Any, Any], source: str) -> list[Any]:
    if all(isinstance(value, int) for value in table.values()):
        table = {position: name for name, position in table.items()}
    by_position = {str(position): name for position, name in table.items()}
    if by_position.keys() != set(map(str, range(len(table)))):
        raise FerrymanError(f"{source} does not number its classes from 0. {_REMEDY}")
    return [by_position[str(position)] for position in range(len(table))]
