"""How an image is scaled and cut into overlapping windows, whose patches form one grid."""

import math
from dataclasses import dataclass

_MOST_SHRINKING = 2.0
_CELLS_PER_MARGIN = 12


@dataclass(frozen=True)
class Tiling:
    """There are `across` by `down` windows, each of `cells` by `cells` patches of `stride` pixels.

    Where windows meet, each gives up its outermost patches, which lack half of their context.
    """

    cells: int
    stride: int
    across: int = 1
    down: int = 1

    @classmethod
    def covering(cls, size: tuple[float, float], cells: int, stride: int) -> "Tiling":
        """The fewest windows that shrink an image of this width and height by half at most."""
        one = cls(cells, stride)
        more = ((side / _MOST_SHRINKING / stride - cells) / one.step for side in size)
        return cls(cells, stride, *(1 + max(0, math.ceil(each)) for each in more))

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
