"""`inspect`: what a source holds, and what is wrong with it."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import lookalike_warnings
from ferryman.core.results import Result, Table
from ferryman.data.decoding import RawImage, decode
from ferryman.data.images import ImageSet
from ferryman.data.parallel import describe_failures, map_images
from ferryman.workflows.support.inputs import Data, Input, Labels
from ferryman.workflows.support.verb import verb

_MOST_LINES = 30


@dataclass
class InspectResult(Result):
    """`duplicates` lists groups of ids with identical pixels. `unreadable` maps ids to causes."""

    n: int
    n_labelled: int
    classes: dict[str, int]
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    duplicates: list[list[str]] = field(default_factory=list)
    dim: int | None = None  # Of embeddings.

    def summary(self) -> list[str | Table]:
        kind = f"embeddings of {self.dim} numbers" if self.dim else "images"
        parts: list[str | Table] = [
            f"{self.n:,} {kind}, {self.n_labelled:,} labelled, in {len(self.classes)} classes"
        ]
        parts += [
            f"{side}: {size['min']} to {size['max']} px, median {size['median']}"
            for side, size in self.sizes.items()
        ]
        for header, rows in (
            (["class", "images"], [[name, f"{n:,}"] for name, n in self.classes.items()]),
            (["unreadable", "cause"], [list(item) for item in self.unreadable.items()]),
            (["identical images"], [[", ".join(group[:6])] for group in self.duplicates]),
        ):
            if rows:
                parts.append(Table(header, rows[:_MOST_LINES]))
            if len(rows) > _MOST_LINES:
                parts.append(f"and {len(rows) - _MOST_LINES:,} more, which --json lists")
        return parts


@verb
def inspect(
    data: Data,
    *,
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> InspectResult:
    """Decode every image, and report counts, sizes, unreadable files and exact duplicates.

    Unreadable images are listed either way. With `skip_unreadable` the counts leave them out.
    """
    warnings: list[str] = []
    opened = Input(data, "", labels, split, domain, label_column).open(warnings, limit, seed)
    if isinstance(opened, Embeddings):
        return InspectResult(*_counts(opened, warnings), dim=opened.width, warnings=warnings)
    failures: dict[int, str] = {}
    seen = list(map_images(opened, _size_and_digest, "Reading", failures))
    readable = opened.take(np.setdiff1d(np.arange(len(opened)), list(failures)))
    groups = defaultdict(list)
    for image_id, (_, digest) in zip(readable.ids, seen, strict=True):
        groups[digest].append(image_id)
    duplicates = [group for group in groups.values() if len(group) > 1]
    if duplicates:
        copies = sum(len(group) - 1 for group in duplicates)
        warnings.append(f"{opened.name}: {copies:,} images are exact duplicates of others.")
    if failures:
        warnings.append(f"{opened.name}: {describe_failures(opened, failures)}.")
    sides = zip(("width", "height"), np.array([size for size, _ in seen]).T, strict=False)
    return InspectResult(
        *_counts(readable if skip_unreadable else opened, warnings),
        {
            k: {"min": int(v.min()), "median": int(np.median(v)), "max": int(v.max())}
            for k, v in sides
        },
        {opened.ids[row]: failures[row] for row in sorted(failures)},
        duplicates,
        warnings=warnings,
    )


def _size_and_digest(raw: RawImage) -> tuple[tuple[int, int], bytes]:
    image = decode(raw)
    return image.size, hashlib.blake2b(
        repr(image.size).encode() + image.tobytes(), digest_size=12
    ).digest()


def _counts(data: ImageSet | Embeddings, warnings: list[str]) -> tuple[int, int, dict[str, int]]:
    counts = np.bincount(data.labels[data.labels >= 0], minlength=len(data.class_names))
    classes = {name: int(n) for name, n in zip(data.class_names, counts, strict=True) if n}
    warnings += lookalike_warnings(classes)
    return len(data), int(counts.sum()), classes
