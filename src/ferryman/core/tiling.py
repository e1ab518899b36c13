"""How an image is scaled and cut into overlapping windows, whose patches form one grid."""

import math
from dataclasses import dataclass, replace

_MOST_SHRINKING = 2.0
_CELLS_PER_MARGIN = 12


@dataclass(frozen=True)
class Tiling:
    """There are `across` by `down` windows, each of `cells` by `cells` patches of `stride` pixels.

    Where windows meet, each gives up its outermost patches, which lack half of their context.
    The first patch starts at the pixel `offset`, which padded convolutions make negative.
    """

    cells: int
    stride: int
    across: int = 1
    down: int = 1
    offset: int = 0

    def covering(self, size: tuple[float, float]) -> "Tiling":
        """The fewest windows that shrink an image of this width and height by half at most."""
        more = ((side / _MOST_SHRINKING / self.stride - self.cells) / self.step for side in size)
        across, down = (1 + max(0, math.ceil(each)) for each in more)
        return replace(self, across=across, down=down)

    @property
    def margin(self) -> int:
        return self.cells // _CELLS_PER_MARGIN

    @property
    def step(self) -> int:
        return self.cells - 2 * self.margin

    @property
    def shape(self) -> tuple[int, int]:
        """The rows and columns of the whole grid."""
        rows, columns = (self.cells + (n - 1) * self.step for n in (self.down, self.across))
        return rows, columns

    @property
    def input_shape(self) -> tuple[int, int]:
        """The height and width that an image is scaled to."""
        return self.shape[0] * self.stride, self.shape[1] * self.stride

    def windows(self, count: int) -> list[slice]:
        """Along one axis, the pixels of each window."""
        starts = (number * self.step for number in range(count))
        return [slice(at * self.stride, (at + self.cells) * self.stride) for at in starts]

    def kept(self, count: int) -> list[slice]:
        """Along one axis, the patches of each window that belong to the grid."""
        return [
            slice(self.margin * (number > 0), self.cells - self.margin * (number < count - 1))
            for number in range(count)
        ]
