"""Which bands of an image reach the network, and which values are black and white."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ferryman.core.errors import FerrymanError

_KEYS = ("bands", "range", "n_bands", "default_range")


@dataclass(frozen=True)
class Composite:
    """How stored bands become the network's input. The default reads 8-bit grey or RGB.

    `bands` count from 1, and None means all of them. `range` is a low and a high value, or such a
    pair for each band. `n_bands` is the number of bands that every file must have. A
    `default_range` was measured and not given, and leaves 8-bit images as they are. `first_bands`
    marks work that was stored without a band count, whose images are read by their first bands and
    the range of their type.
    """

    bands: tuple[int, ...] | None = None
    range: tuple[float, ...] | None = None
    n_bands: int | None = None
    default_range: bool = False
    first_bands: bool = False

    @classmethod
    def asked(cls, options: Mapping[str, Any]) -> "Composite":
        """The composite that the options --bands and --range ask for."""
        bands, limits = options.get("bands"), options.get("range")
        return cls(
            None if bands is None else _bands(bands),
            None if limits is None or is_auto(limits) else _range(limits),
        )

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Composite":
        """The composite that `to_dict` stored, possibly among other keys."""
        return replace(
            cls.asked(stored),
            n_bands=stored.get("n_bands"),
            default_range=bool(stored.get("default_range")),
            first_bands="n_bands" not in stored,
        )

    def to_dict(self) -> dict[str, Any]:
        count = {} if self.first_bands else {"n_bands": self.n_bands}
        return self.options() | count | ({"default_range": True} if self.default_range else {})

    def options(self) -> dict[str, Any]:
        return {key: list(value) for key in _KEYS[:2] if (value := getattr(self, key))}

    def written_into(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in stored.items() if key not in _KEYS} | self.to_dict()

    @property
    def shown(self) -> tuple[int, ...]:
        """The bands that are read. Empty for pictures, which may be grey or RGB."""
        return self.bands or tuple(range(1, (self.n_bands or 0) + 1))

    @property
    def channels(self) -> int:
        """The number of channels of the network's input. Up to three bands become RGB."""
        return max(3, len(self.shown))

    @property
    def limits(self) -> list[tuple[float, float]]:
        """The range as (low, high) pairs: one for all bands, or one per band."""
        values = self.range or ()
        return list(zip(values[::2], values[1::2], strict=True))

    def group(self, number: int) -> "Composite":
        """The composite of one of the RGB images into which more than three bands are split."""
        positions = grouped(len(self.shown))[3 * number : 3 * number + 3]
        pairs = [self.limits[p] for p in positions] if self.limits[1:] else self.limits
        limits = tuple(value for pair in pairs for value in pair)
        return replace(self, bands=tuple(self.shown[p] for p in positions), range=limits or None)

    def reads_like(self, other: "Composite") -> bool:
        """Whether pixels that were read with the two composites can be compared."""
        counts = {each.n_bands for each in (self, other)}
        same_bands = self.bands == other.bands or self.shown == other.shown
        if not self.bands and len(counts) > 1 and counts not in ({None, 1}, {None, 3}):
            return False
        # The side without a range had 8 bits, which a default range would not have touched.
        plain = [each for each in (self, other) if not (each.range or each.first_bands)]
        spared = bool(plain) and (self.default_range or other.default_range)
        return same_bands and (self.range == other.range or spared)

    def __bool__(self) -> bool:
        return bool(self.bands or self.range or self.n_bands)

    def __str__(self) -> str:
        """The options that would give this composite."""
        options = [f"--{k} {','.join(f'{n:.12g}' for n in v)}" for k, v in self.options().items()]
        if self.n_bands and self.n_bands > 1 and not self.bands:
            return " and ".join([f"all {self.n_bands} bands", *options])
        return " ".join(options) or "neither --bands nor --range"


def n_groups(bands: int) -> int:
    """How many RGB images it takes to show that many bands."""
    return math.ceil(bands / 3)


def grouped(bands: int) -> list[int]:
    """Positions that lay the bands out in threes. The last band fills the last group."""
    return [min(position, bands - 1) for position in range(3 * n_groups(bands))]


def is_auto(limits: object) -> bool:
    return isinstance(limits, str) and limits.strip().lower() == "auto"


def _bands(given: Any) -> tuple[int, ...]:
    numbers = _numbers(given)
    if not numbers or not all(n >= 1 and n.is_integer() for n in numbers):
        raise FerrymanError(
            f"--bands is {given!r}. Give band numbers, counted from 1, such as 4,3,2."
        )
    return tuple(map(int, numbers))


def _range(given: Any) -> tuple[float, ...]:
    numbers = _numbers(given)
    pairs = zip(numbers[::2], numbers[1::2], strict=False)
    if not numbers or len(numbers) % 2 or not all(-math.inf < a < b < math.inf for a, b in pairs):
        raise FerrymanError(
            f"--range is {given!r}. Give auto, or the value for black and then a higher one for "
            "white, such as 0,4095."
        )
    return tuple(numbers)


def _numbers(given: Any) -> list[float]:
    items: Any = given.split(",") if isinstance(given, str) else given
    try:
        return [float(item) for item in (items if hasattr(items, "__len__") else [items])]
    except (TypeError, ValueError):
        return []
