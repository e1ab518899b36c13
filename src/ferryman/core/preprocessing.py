"""How an encoder wants its images."""

from dataclasses import asdict, dataclass, replace
from typing import Any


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
    bgr: bool = False  # Reverse the channels, after normalising.

    def to_dict(self) -> dict[str, Any]:
        """Fingerprints are made from this, so a newer key appears only where it matters."""
        return {key: value for key, value in asdict(self).items() if key != "bgr" or value}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Preprocessing":
        return replace(cls(**stored), mean=tuple(stored["mean"]), std=tuple(stored["std"]))

    @property
    def resized_side(self) -> int:
        return int(self.image_size / self.crop_share + 1e-6)
