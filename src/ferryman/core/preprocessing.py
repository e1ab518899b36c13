"""How an encoder wants its images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `image_size / crop_share`, cut out the centre, and normalise."""

    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    crop_share: float = 1.0
    interpolation: str = "bilinear"
    squash: bool = False  # Scale both sides to that length, ignoring the proportions.
    crop_rounds_down: bool = False  # As transformers places a crop. torchvision rounds to even.
