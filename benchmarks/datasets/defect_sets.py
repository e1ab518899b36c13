"""Good and defective parts, divided into those that are tuned on and those that are scored.

Two fifths of the magnetic tiles' parts and of the solar cells are for tuning. The others, and all
bottles, are only scored. It imports nothing of Ferryman, so that the rivals can use it too.
"""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

SETS = ("tiles", "solar", "bottle")
RIVALS = ("padim-resnet18", "patchcore-resnet18", "patchcore-wide_resnet50_2")
GOOD, TESTED = 64, 80
_TUNING = 0.4


@dataclass(frozen=True)
class Parts:
    """`kinds` is 0 for a good image. `masks` holds None where there is none."""

    images: np.ndarray
    masks: np.ndarray
    kinds: np.ndarray
    groups: np.ndarray
    official_test: np.ndarray

    def __len__(self) -> int:
        return len(self.kinds)

    def take(self, rows: np.ndarray) -> "Parts":
        return Parts(*(column[rows] for column in vars(self).values()))

    def image(self, row: int) -> Image.Image:
        return Image.open(io.BytesIO(self.images[row])).convert("RGB")

    def mask(self, row: int) -> np.ndarray:
        if self.masks[row] is None:
            return np.zeros(self.image(row).size[::-1], bool)
        return np.asarray(Image.open(io.BytesIO(self.masks[row])).convert("L")) > 127


def load(data: Path, name: str, tuning: bool = False) -> Parts:
    table = pq.read_table(data / f"defects/{name}.parquet").to_pydict()
    n = len(table["label"])
    groups = np.unique(table.get("part", range(n)), return_inverse=True)[1]
    parts = Parts(
        np.array([each["bytes"] for each in table["image"]], object),
        np.array(table.get("mask_png", [None] * n), object),
        np.array(table["label"]),
        groups,
        np.array(table.get("subset", [""] * n)) == "test",
    )
    for_tuning = np.random.default_rng(0).random(groups.max() + 1) < _TUNING * (name != "bottle")
    return parts.take(np.flatnonzero(for_tuning[groups] == tuning))


def sides(parts: Parts, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to learn from, shuffled, and those of other parts to test on."""
    rng = np.random.default_rng(1 + seed)
    tested = (rng.random(parts.groups.max() + 1) < 0.5)[parts.groups]
    if parts.official_test.any():
        tested = parts.official_test
    return rng.permutation(np.flatnonzero(~tested)), rng.permutation(np.flatnonzero(tested))


def draw(parts: Parts, seed: int, n_defects: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`GOOD` good images with some defects, and up to `TESTED` of either kind to test on."""
    train, test = sides(parts, seed)
    if parts.official_test.any() and n_defects:  # All defective bottles are in the test split.
        train = np.append(train, test[parts.kinds[test] > 0][:n_defects])
        test = test[~np.isin(test, train)]

    def first(rows: np.ndarray, good: int, bad: int) -> np.ndarray:
        is_good = parts.kinds[rows] == 0
        return np.append(rows[is_good][:good], rows[~is_good][:bad])

    return first(train, GOOD, n_defects), first(test, TESTED, TESTED)
