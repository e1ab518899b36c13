"""The table behind a set of images or embeddings: ids, targets and any other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ferryman.core.columns import Columns, overlay, stack_rows, take_rows
from ferryman.core.groups import Groups
from ferryman.core.labels import UNLABELLED, relabel
from ferryman.core.tags import Tags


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
    """One row per image: its id, its target, and the other columns of the data or label file.

    The columns from which the ids and targets were read are not among `columns`, and a column
    never becomes a target afterwards. `groups` is None until a verb has looked for them, and
    `tags` unless the verb's task is tags.
    """

    ids: list[str]
    targets: ClassTargets
    columns: Columns = field(default_factory=dict)
    groups: Groups | None = None
    tags: Tags | None = None

    @classmethod
    def of(
        cls,
        labels: np.ndarray,
        class_names: list[str],
        ids: Sequence[str] | None = None,
        columns: Columns | None = None,
    ) -> "Samples":
        """Samples with one class per image. Without `ids`, the images are numbered."""
        named = map(str, range(len(labels))) if ids is None else ids
        return cls(list(named), ClassTargets(labels, class_names), columns or {})

    @classmethod
    def concatenate(cls, parts: Sequence["Samples"], class_names: list[str]) -> "Samples":
        """The rows of all parts in turn, with their labels as positions in `class_names`."""
        labels = [relabel(p.targets.labels, p.targets.class_names, class_names) for p in parts]
        ids = [image_id for part in parts for image_id in part.ids]
        columns = stack_rows([part.columns for part in parts], [*map(len, parts)])
        return cls(ids, ClassTargets(np.concatenate(labels), class_names), columns)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray) -> "Samples":
        ids = [self.ids[row] for row in rows]
        groups = self.groups and self.groups.take(rows)
        tags = self.tags and self.tags.take(rows)
        return Samples(ids, self.targets.take(rows), take_rows(self.columns, rows), groups, tags)

    @property
    def labelled(self) -> np.ndarray:
        """Which images have a class, or have been checked for a tag."""
        return (self.tags or self.targets).known

    def with_labels(self, labels: np.ndarray, class_names: list[str]) -> "Samples":
        return replace(self, targets=ClassTargets(labels, class_names))

    def with_columns(self, columns: Columns) -> "Samples":
        """A copy with further columns, whose values replace those under the same name."""
        return replace(self, columns=overlay(self.columns, columns))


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
