"""Recognise the images that a monitor has seen, so that each counts once."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import digest
from ferryman.monitoring.batches import Batch
from ferryman.stats.vectors import normalised, norms, row_keys

_AXES, _CELL, _GRIDS = 12, 1e-3, 3
_FROZEN_FROM = 5  # Copies of one frame in a batch.


def keys_of(opened: ImagesOrEmbeddings, embedded: Embeddings) -> np.ndarray:
    """A key per image, from its bytes if possible, since rounding moves an embedding."""
    if not isinstance(opened, ImageSet):
        return row_keys(embedded.embeddings)
    read = opened.with_ids(embedded.ids)
    return np.array([int(digest(read, row), 16) for row in range(len(read))])


def aliases_of(embeddings: np.ndarray) -> np.ndarray:
    """A few keys for each row, of which one almost surely survives rounding.

    They are the cells that some projections of it fall into, in grids that are offset.
    """
    axes = np.random.RandomState(0).normal(size=(embeddings.shape[1], _AXES))  # A frozen stream.
    place = np.column_stack([normalised(embeddings) @ axes, np.log(norms(embeddings) + 1e-30)])
    grids = (np.floor(place / _CELL + grid / _GRIDS) + grid / _GRIDS for grid in range(_GRIDS))
    return np.stack([row_keys(cells) for cells in grids], axis=1)


def fresh_rows(earlier: Iterable[Batch], keys: np.ndarray) -> np.ndarray:
    """The rows that no earlier batch has.

    A frame that repeats within the batch counts as new again, unless its batch has merely grown.
    """
    known, accounted = set[int](), Counter[int]()
    for batch in earlier:
        known.update(theirs := batch.keys.tolist())
        accounted.update(theirs if np.isin(batch.keys, keys).all() else ())
    counts, fresh = Counter(keys.tolist()), []
    for row, key in enumerate(keys.tolist()):
        accounted[key] -= 1
        if key not in known or (counts[key] >= _FROZEN_FROM and accounted[key] < 0):
            fresh.append(row)
    return np.array(fresh, int)
