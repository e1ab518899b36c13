"""How strong the random views are."""

from dataclasses import dataclass, replace

from ferryman.core.errors import require_choice


@dataclass(frozen=True)
class ViewSettings:
    """Ranges and probabilities, with the meaning that they have in torchvision."""

    crop_area: tuple[float, float] = (0.2, 1.0)
    crop_ratio: tuple[float, float] = (3 / 4, 4 / 3)
    flip_probability: float = 0.5
    jitter_probability: float = 0.8
    brightness: float = 0.4
    contrast: float = 0.4
    saturation: float = 0.4
    hue: float = 0.1
    grey_probability: float = 0.2
    blur_probability: float = 0.5
    blur_sigma: tuple[float, float] = (0.1, 2.0)
    solarise_probability: float = 0.1


PRESETS = {
    "natural": ViewSettings(),
    # A mirrored digit or letter, or a small piece of one, is another symbol.
    "upright": ViewSettings(crop_area=(0.5, 1.0), flip_probability=0.0),
}
_SMALLEST_BLURRED_SIZE = 64


def preset(name: str, image_size: int) -> ViewSettings:
    require_choice("--views", name, PRESETS)
    if image_size < _SMALLEST_BLURRED_SIZE:
        # Enlarging a crop of a small image already blurs it.
        return replace(PRESETS[name], blur_probability=0.0)
    return PRESETS[name]
