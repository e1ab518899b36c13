"""Which images measure accuracy, and are kept out of training.

They are the first of one random order, which follows from the images' ids. So it needs no record,
and every label file implies its own held-out sample.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile

_SHARE, _MOST = 0.2, 400


def reserve_of(ids: Sequence[str], seed: int) -> list[int]:
    """The rows that are set aside for this, in the order in which they are drawn."""
    keys = [hashlib.blake2b(ascii((seed, each)).encode(), digest_size=8).digest() for each in ids]
    return sorted(range(len(ids)), key=keys.__getitem__)[: min(_MOST, int(_SHARE * len(ids)))]


def drawn(labels: Collection[int], skipped: Collection[int], reserve: Sequence[int]) -> list[int]:
    """The reserve up to its first image that was never shown. Later ones are no random sample."""
    return [*takewhile(lambda row: row in labels or row in skipped, reserve)]


def split(
    labels: Mapping[int, str], skipped: Collection[int], reserve: Sequence[int]
) -> tuple[dict[int, str], dict[int, str]]:
    """The labels that teach, and those that are held out. Every class gets one that teaches."""
    held = {row: labels[row] for row in drawn(labels, skipped, reserve) if row in labels}
    known = {name for row, name in labels.items() if row not in held}
    for row, name in [*held.items()]:
        if name not in known:
            known.add(held.pop(row))
    return {row: name for row, name in labels.items() if row not in held}, held
