"""The strength of the random views, and the presets of --views."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ferryman.core.errors import FerrymanError, require_choice


@dataclass(frozen=True)
class ViewSettings:
    """Ranges and probabilities, with the meaning that they have in torchvision."""

    crop_area: tuple[float, float] = (0.2, 1.0)
    crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip_probability: float = 0.5
    quarter_turns: bool = False  # With the flip, this gives all eight symmetries of a square.
    jitter_probability: float = 0.8
    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4
    hue: float = 0.1
    grey_probability: float = 0.2
    blur_probability: float = 0.5
    blur_sigma: tuple[float, float] = (0.1, 2.0)
    solarise_probability: float = 0.1

    def __post_init__(self) -> None:
        most = {name: 1.0 for name in vars(self) if name.endswith("probability")}
        most |= {"hue": 0.5, "crop_area": 1.0, "crop_ratio": 100.0, "blur_sigma": 100.0}
        for name, limit in most.items():
            value = getattr(self, name)
            if isinstance(value, list | tuple):
                if not 0 < value[0] <= value[1] <= limit:
                    raise FerrymanError(
                        f"The recipe's views.{name} is {value}. Use [low, high] with "
                        f"0 < low <= high <= {limit:g}."
                    )
            elif value > limit:
                raise FerrymanError(f"The recipe's views.{name} is {value}. Use at most {limit:g}.")


_TRUE_COLOUR = {"hue": 0.0, "grey_probability": 0.0, "solarise_probability": 0.0}
# What the kind of image rules out. These overrule a recipe.
PRESETS: dict[str, dict[str, Any]] = {
    "natural": {},
    # A mirrored digit or letter, or a small piece of one, is another symbol.
    "upright": {"crop_area": (0.5, 1.0), "flip_probability": 0.0},
    # For classes that differ by colour: stains, ripeness, signs.
    "true-colour": _TRUE_COLOUR,
    # Satellite, microscope and surface images have no fixed orientation, and their colours matter.
    "overhead": {"quarter_turns": True, "flip_probability": 0.5, **_TRUE_COLOUR},
}
_SMALLEST_BLURRED_SIZE = 64


def preset(name: str, image_size: int, changes: Mapping[str, Any] | None = None) -> ViewSettings:
    require_choice("--views", name, PRESETS)
    # Enlarging a crop of a small image already blurs it.
    small = {"blur_probability": 0.0} if image_size < _SMALLEST_BLURRED_SIZE else {}
    return ViewSettings(**{**small, **(changes or {}), **PRESETS[name]})
