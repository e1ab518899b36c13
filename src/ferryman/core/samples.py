"""The table behind a set of images or embeddings: ids, targets and any other columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.core.labels import UNLABELLED


@dataclass(frozen=True, eq=False)
class ClassTargets:
    """One class per image. `labels` are positions in `class_names`, with -1 for no label."""

    labels: np.ndarray
    class_names: list[str]

    @property
    def known(self) -> np.ndarray:
        """Which images have a target."""
        return self.labels != UNLABELLED

    def take(self, rows: np.ndarray) -> "ClassTargets":
        return replace(self, labels=self.labels[rows])


@dataclass(frozen=True, eq=False)
class Samples:
    """One row per image. `columns` are the others that the data or its label file had, as text."""

    ids: list[str]
    targets: ClassTargets
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, labels: np.ndarray, class_names: list[str], ids: Sequence[str] | None = None
    ) -> "Samples":
        """Without `ids`, the images are numbered."""
        named = map(str, range(len(labels))) if ids is None else ids
        return cls(list(named), ClassTargets(labels, class_names))

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Samples":
        columns = {name: values[rows] for name, values in self.columns.items()}
        return Samples([self.ids[row] for row in rows], self.targets.take(rows), columns)

    def with_labels(self, labels: np.ndarray, class_names: list[str]) -> "Samples":
        return replace(self, targets=ClassTargets(labels, class_names))


class HasSamples:
    """Images and embeddings both carry `samples`, and show its most used parts directly."""

    samples: Samples

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def ids(self) -> list[str]:
        return self.samples.ids

    @property
    def labels(self) -> np.ndarray:
        return self.samples.targets.labels

    @property
    def class_names(self) -> list[str]:
        return self.samples.targets.class_names


def sample_rows(n: int, most: int | None, seed: int | np.random.Generator) -> np.ndarray:
    """All of `n` rows, or `most` of them at random, in their original order."""
    if most is None or n <= most:
        return np.arange(n)
    return np.sort(np.random.default_rng(seed).choice(n, most, replace=False))
