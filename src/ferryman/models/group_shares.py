"""One row per group of predictions, with the class proportions that they imply."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ferryman.core.groups import Groups
from ferryman.core.progress import progress
from ferryman.models.predictions import Predictions
from ferryman.stats.intervals import wilson
from ferryman.stats.quantification import Confusion
from ferryman.stats.vectors import rows_by_class


@dataclass(frozen=True)
class Share:
    """The estimated fraction of a group's images that are of one class, with a 95% interval."""

    share: float
    low: float
    high: float


@dataclass(frozen=True)
class GroupShares:
    """`label` is the class with the largest share, or 'defect' if any image failed.

    The two counts are None without such flags.
    """

    name: str
    n: int
    label: str
    n_novel: int | None
    n_review: int | None
    classes: dict[str, Share]


def shares_by_group(
    found: Predictions, groups: Groups, confusion: Confusion | None, seed: int
) -> list[GroupShares]:
    """Without the `confusion`, the shares are those of the predictions."""
    position = {name: column for column, name in enumerate(found.classes)}
    predicted, result = np.array([position[label] for label in found.labels]), []
    with progress("Summing up the groups", len(groups.names)) as report:
        for name, rows in zip(
            groups.names, rows_by_class(groups.codes, len(groups.names)), strict=True
        ):
            if not len(rows):
                continue
            counts, n = np.bincount(predicted[rows], minlength=len(position)), len(rows)
            table = [(count / n, *wilson(count / n, n)) for count in counts.tolist()]
            if confusion:
                table = confusion.class_shares(counts, np.random.default_rng(seed)).T.tolist()
            shares = {each: Share(*row) for each, row in zip(position, table, strict=True)}
            n_novel, n_review = (
                None if flags is None else int(flags[rows].sum())
                for flags in (found.novel, found.review)
            )
            label = max(shares, key=lambda each: shares[each].share)
            if found.scores is not None:
                label = found.classes[predicted[rows].max()]
            result.append(GroupShares(name, n, label, n_novel, n_review, shares))
            report(len(result))
    return sorted(result, key=lambda each: each.name)


def group_table(groups: list[GroupShares], by: str) -> Iterator[list]:
    """The header and the rows of the file that `predict --by` writes."""
    flags = [key for key in ("n_novel", "n_review") if getattr(groups[0], key) is not None]
    per_class = (f"{key}_{name}" for name in groups[0].classes for key in ("share", "low", "high"))
    yield [by, "n", "label", *flags, *per_class]
    for each in groups:
        figures = (round(x, 4) for share in each.classes.values() for x in vars(share).values())
        yield [each.name, each.n, each.label, *(getattr(each, key) for key in flags), *figures]
