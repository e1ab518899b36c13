"""How images are resized and normalised for a network, and how much of them it never sees."""

import hashlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.preprocessing import CROP, WHOLE, Preprocessing, resized
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.decoding import decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding.network import Network, NetworkSpec

_USUAL = Preprocessing(224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_USUAL_GREY = Preprocessing(224, (0.449,) * 3, (0.226,) * 3)
_BYTES = Preprocessing(224, (0.0,) * 3, (1 / 255,) * 3)
_MOST_IMAGES, _MOST_PROBED = 100, 8


@dataclass(frozen=True)
class InputFormat:
    """How images are resized and normalised for a network."""

    resize: NetworkInput | Transformed
    preprocessing: Preprocessing | None
    identity: Any  # For fingerprints.

    @property
    def channels(self) -> int:
        return (
            max(3, len(self.resize.preprocessing.mean))
            if isinstance(self.resize, NetworkInput)
            else 3
        )

    def normalised(self, batch: Tensor) -> Tensor:
        if isinstance(self.resize, Transformed):
            return batch.clone(memory_format=torch.contiguous_format)  # Even for one channel.
        wanted = self.resize.preprocessing
        mean, std = (
            torch.tensor(each, device=batch.device).view(-1, 1, 1)
            for each in (wanted.mean, wanted.std)
        )
        batch = batch[:, : len(mean)]  # Two bands come as red and green.
        values = (batch.contiguous() / 255 if batch.dtype == torch.uint8 else batch) - mean
        return (values / std).flip(1) if wanted.bgr else values / std


def input_format(
    spec: NetworkSpec,
    stated: Preprocessing | None = None,
    shape: Sequence[int | None] = (None, None, None),
    own_transform: Callable[[Image.Image], Any] | None = None,
    takes_bytes: bool = False,
) -> InputFormat:
    """Decide a network's input. `shape` holds the channels, height and width that are fixed."""
    overridden = any(each is not None for each in (spec.image_size, spec.mean, spec.std))
    overridden |= spec.resize in (WHOLE, CROP)
    if spec.transform is not None:
        if overridden:
            raise FerrymanError(
                f"{spec.name} has a transform, which does all of the preprocessing. "
                "Leave out image_size, resize, mean and std."
            )
        return _transform_format(spec.transform, None, spec.name)
    if own_transform is not None and not overridden:
        return _transform_format(own_transform, stated, spec.name)
    channels, height, width = shape
    if spec.image_size and {height, width} - {None, spec.image_size}:
        raise FerrymanError(
            f"{spec.name} takes only images of {width} × {height} px. Leave out --image-size."
        )
    usual = _BYTES if takes_bytes else _USUAL if channels in (None, 3) else _USUAL_GREY
    bands = channels if channels not in (None, 1, 3) else None
    if bands:
        usual = replace(usual, mean=usual.mean[:1] * bands, std=usual.std[:1] * bands)
        if stated and len(stated.mean) != bands:
            stated = replace(stated, mean=usual.mean, std=usual.std)
    wanted = overridden_by(spec, stated or usual)
    wanted = replace(wanted, image_size=height or width or wanted.image_size)
    oblong = (width, height) if width and height and width != height else None
    if oblong and bands:
        raise FerrymanError(
            f"{spec.name} takes {bands} bands at {width} × {height} px, but an input that is not "
            "square must be RGB or grey. Export it for square images."
        )
    if stated is None:
        _warn_of_assumptions(spec, wanted, bool(height), oblong)
    if oblong or channels == 1:
        whole = spec.resize != CROP if oblong else wanted.is_whole
        unusual = _GreyOrOblong(wanted, oblong, channels == 1, whole)
        return _transform_format(
            unusual, None if oblong and not whole else wanted, spec.name, whole
        )
    return InputFormat(NetworkInput(wanted, draft=False), wanted, wanted.to_dict())


def overridden_by(spec: NetworkSpec, stated: Preprocessing) -> Preprocessing:
    return replace(
        stated.with_resize(spec.resize),
        image_size=spec.image_size or stated.image_size,
        mean=stated.mean if spec.mean is None else _per_channel("--mean", spec.mean, stated),
        std=stated.std if spec.std is None else _per_channel("--std", spec.std, stated),
    )


def described(wanted: Preprocessing, oblong: tuple[int, int] | None = None) -> str:
    if oblong or wanted.is_whole:
        width, height = oblong or (wanted.image_size,) * 2
        return f"the whole image scaled to {width} × {height} px"
    sides = "both sides" if wanted.squash else f"the {'longer' if wanted.pad else 'shorter'} side"
    return (
        f"{sides} scaled to {wanted.resized_side} px and a central crop of {wanted.image_size} px"
    )


def numbers(values: Sequence[float]) -> str:
    return ",".join(f"{value:.4g}" for value in values)


def _warn_of_assumptions(
    spec: NetworkSpec, wanted: Preprocessing, fixed_size: bool, oblong: tuple[int, int] | None
) -> None:
    assumed = {
        "--image-size": not (spec.image_size or fixed_size) and wanted.image_size,
        "--mean": spec.mean is None and numbers(wanted.mean),
        "--std": spec.std is None and numbers(wanted.std),
    }
    flags = " ".join(f"{flag} {value}" for flag, value in assumed.items() if value)
    if not flags and spec.resize is not None:
        return
    remedy = "Give these options and --resize" if flags else "Give --resize"
    warn(
        f"{spec.name} does not state its preprocessing. Assumed: {described(wanted, oblong)}"
        f"{flags and f', and {flags}'}. {remedy} if it was trained differently."
    )


def _per_channel(flag: str, value: Any, stated: Preprocessing) -> tuple[float, ...]:
    try:
        items = np.array(value.split(",") if isinstance(value, str) else value, float).ravel()
        values = np.broadcast_to(items, len(stated.mean))
    except (TypeError, ValueError):
        each = "three as R,G,B" if len(stated.mean) == 3 else f"{len(stated.mean)}, one per band"
        raise FerrymanError(f"{flag} is {value!r}. Give one number, or {each}.") from None
    least = 1e-12 if flag == "--std" else -1
    if not ((least <= values) & (values <= 1)).all():
        raise FerrymanError(
            f"{flag} is {numbers(items.tolist())}, which is out of range. It applies to pixels "
            "between 0 and 1, so divide values that are meant for 0 to 255 by 255."
        )
    return tuple(values.tolist())


@dataclass(frozen=True)
class _GreyOrOblong:
    """The transform for a network whose input is grey or is not square."""

    wanted: Preprocessing
    oblong: tuple[int, int] | None
    grey: bool
    whole: bool

    def __call__(self, image: Image.Image) -> np.ndarray:
        image, wanted = image.convert("L") if self.grey else image, self.wanted
        method = Image.Resampling[wanted.interpolation.upper()]
        if self.oblong:
            fit = Image.Image.resize if self.whole else ImageOps.fit
            image = fit(image, self.oblong, method)
        else:
            image = resized(image, wanted)
        pixels = np.atleast_3d(np.asarray(image)) / 255
        channels = pixels.shape[2]
        return np.moveaxis((pixels - wanted.mean[:channels]) / wanted.std[:channels], -1, 0)


def _transform_format(
    transform: Any, nominal: Preprocessing | None, name: str, whole: bool = False
) -> InputFormat:
    """Check a transform, and identify it by its result for one image."""
    resize = Transformed(transform, whole)
    noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    try:
        with torch.random.fork_rng(devices=[]):
            first, *others = (resize(noise)[0] for _ in range(8))
        if first.ndim != 3 or first.shape[2] > min(first.shape[:2]):
            raise ValueError("its result does not have the shape channels × height × width")
    except Exception as error:  # It is the user's code.
        raise FerrymanError(
            f"The transform of {name} failed ({cause_of(error)}). Give a function that turns a "
            "Pillow image into a (C, H, W) tensor."
        ) from error
    if not all(np.array_equal(first, other) for other in others):
        raise FerrymanError(
            f"The transform of {name} is random, so results would not be repeatable. Give "
            "the transform that you use for evaluation."
        )
    return InputFormat(resize, nominal, hashlib.sha256(first.round(3).tobytes()).hexdigest())


def unseen_share(network: Network, images: ImageSet) -> float | None:
    """Return the mean fraction of an image that is cropped away, or None if none is readable."""
    resize, wanted = network.resize, network.preprocessing
    if resize.whole:
        return 0.0
    some = images.take(sample_rows(len(images), _MOST_IMAGES, 0))
    sizes = [*map_images(some, lambda raw: decode_bands(raw, 1).size, None, {})]
    if not sizes:
        return None
    if wanted is not None:
        return 1 - float(np.mean([_kept(wanted, *size) for size in sizes]))
    counts = Counter(sizes[row] for row in sample_rows(len(sizes), _MOST_PROBED, 0))
    kept = [_kept_by(resize, *size) for size in counts]  # type: ignore[arg-type]
    return 1 - float(np.average(kept, weights=[*counts.values()]))


def _kept(wanted: Preprocessing, width: int, height: int) -> float:
    return float(np.prod([min(1, wanted.image_size / n) for n in wanted.scaled(width, height)]))


def _kept_by(resize: Transformed, width: int, height: int) -> float:
    """Return the fraction that a transform keeps, by finding margins that have no effect."""
    black = np.zeros((height, width, 3), np.uint8)
    usual = resize(black)[0]

    def margin(axis: int, from_end: bool) -> int:
        def shows(length: int) -> bool:
            painted = black.copy()
            lines = painted.swapaxes(0, axis)
            (lines[::-1] if from_end else lines)[: length + 1] = 255
            return not np.array_equal(resize(painted)[0], usual)

        return bisect_left(range(black.shape[axis]), True, key=shows)

    fractions = [1 - (margin(a, False) + margin(a, True)) / black.shape[a] for a in (0, 1)]
    return float(np.prod(np.clip(fractions, 0, 1)))
