"""How much a scene is enlarged for a network, so that things have the size that a model knows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.scenes.scene import Scene
from ferryman.data.scenes.windows import usual_zoom

_MOST_RESAMPLING = 8


@dataclass(frozen=True)
class Scale:
    """Scenes whose pixels measure `pixel_size` metres are enlarged by `zoom`."""

    zoom: float
    pixel_size: float | None

    @classmethod
    def of(cls, scenes: Sequence[Scene], zoom: float | None) -> "Scale":
        stated = sorted(
            (each for each in scenes if each.pixel_size), key=lambda each: each.pixel_size or 0
        )
        usual = stated[len(stated) // 2] if stated else scenes[0]
        return cls(zoom or usual_zoom(usual), usual.pixel_size)

    def __str__(self) -> str:
        size = f"Their pixels measure {length(self.pixel_size)}. " if self.pixel_size else ""
        return f"{size}The encoder sees them at {self.zoom:.3g} times their size."

    def given(self, zoom: float | None) -> "Scale":
        """A user's `zoom` overrules what the scenes state."""
        return self if zoom is None else Scale(zoom, None)

    def zoom_for(self, scene: Scene) -> float:
        if not self.pixel_size:
            return self.zoom
        if not scene.pixel_size:
            warn(
                f"Scenes that do not state their pixel size are taken to have the model's, "
                f"{length(self.pixel_size)}. If that is wrong, pass --zoom."
            )
            return self.zoom
        if (factor := scene.pixel_size / self.pixel_size) > _MOST_RESAMPLING:
            raise FerrymanError(
                f"{scene.id} has pixels of {length(scene.pixel_size)}, which is too coarse for a "
                f"model of {length(self.pixel_size)}. Fit a model on such scenes. If the file "
                "states a wrong size, pass --zoom."
            )
        return self.zoom * (1.0 if np.isclose(factor, 1, rtol=0.01) else factor)


def length(metres: float) -> str:
    return f"{metres:.3g} m" if metres >= 1e-3 else f"{metres * 1e6:.3g} µm"
