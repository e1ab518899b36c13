"""Warnings about what decoding lost in a whole set: bands, grey levels or clipped values."""

from collections import Counter, defaultdict

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import counted, listed
from ferryman.data.composing import Omitted

_SHOWN = 3
_SEE = "`ferryman inspect --out sheet.png` shows the result."
_REDO = "The run, model or embeddings were made that way. Create them again to use all of the data."
_FEW_LEVELS, _FEW_LEVELS_IN_A_RANGE = 128, 16


class Omissions:
    """Collects what was lost in each decoded image."""

    def __init__(self, composite: Composite) -> None:
        self._composite = composite
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)
        self._levels: list[tuple[float, float]] = []

    def add(self, image_id: str, omitted: Omitted) -> None:
        for kind, found in vars(omitted).items():
            if found:
                self._counts[kind] += 1
                self._examples[kind] += [image_id] * (self._counts[kind] <= _SHOWN)
        self._levels += [omitted.levels] if omitted.levels else []

    def told(self) -> list[str]:
        """One message per kind of loss, with its remedy."""
        texts = {
            "bands": f"more bands or pages than the first ones, and only those are read. {_REDO}",
            "levels": self._narrow_range(),
            "clipped": f"most values outside {Composite(range=self._composite.range)}, and will "
            f"look black or white. If that is wrong, pass another --range. {_SEE}",
        }
        return [
            f"{counted(count, 'image')} "
            f"({'such as ' * (count > _SHOWN)}{listed(self._examples[kind])}) "
            f"{'have' if count > 1 else 'has'} {text}"
            for kind, text in texts.items()
            if (count := self._counts[kind]) and text
        ]

    def _narrow_range(self) -> str | None:
        if not self._levels:
            return None
        darkest, lightest = np.array(self._levels).T
        low, high, composite = darkest.min(), np.quantile(lightest, 0.98), self._composite
        used = f"only about {high - low + 1:.0f} of the 256 grey levels"
        looks = "dark" if high < 64 else "white" if low > 192 else "flat"
        if composite.range and high - low < _FEW_LEVELS_IN_A_RANGE:
            return (
                f"{used} with {Composite(range=composite.range)}, and will look {looks}. If that "
                f"is wrong, pass another --range. {_SEE}"
            )
        if composite.first_bands and not composite.range and high - low < _FEW_LEVELS:
            return f"more than 8 bits, of which {used} remain, and will look {looks}. {_REDO}"
        return None
