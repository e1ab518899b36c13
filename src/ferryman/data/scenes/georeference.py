"""Where a scene's pixels lie on the Earth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_WGS84, _EQUATOR, _ECCENTRICITY_SQUARED = "EPSG:4326", 6_378_137.0, 0.00669438
_TRUE_TO_SCALE = 0.01


@dataclass(frozen=True)
class Georeference:
    """`transform` is rasterio's, from pixels to the coordinates of `crs`, which may be unknown."""

    crs: Any
    transform: Any

    def to_world(self, pixels: np.ndarray) -> np.ndarray:
        return np.column_stack(self.transform @ tuple(pixels.T))

    def to_pixels(self, world: np.ndarray) -> np.ndarray:
        return np.column_stack(~self.transform @ tuple(world.T))

    def pixel_area(self, x: float, y: float) -> float | None:
        """In square metres. It is measured on the ground if the projection distorts it."""
        if not self.crs or not (self.crs.is_projected or self.crs.is_geographic):
            return None
        corners = self.to_world(np.array([[x, y], [x + 1, y], [x, y + 1]], float))
        angles = np.radians(reprojected(corners, self.crs, _WGS84))
        latitude, steps = angles[0, 1], (angles[1:] - angles[0] + np.pi) % (2 * np.pi) - np.pi
        flattening = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
        element = _EQUATOR**2 * (1 - _ECCENTRICITY_SQUARED) * np.cos(latitude) / flattening**2
        ground = float(abs(np.linalg.det(steps)) * element)
        if not self.crs.is_projected:
            return ground
        stated = abs(self.transform.determinant) * self.crs.linear_units_factor[1] ** 2
        return ground if abs(stated / ground - 1) > _TRUE_TO_SCALE else stated


def reprojected(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """Points are taken as they are if either system is unknown."""
    if not (source and target and len(points)):
        return points
    from rasterio.warp import transform

    return np.column_stack(transform(source, target, *points.T))
