"""What verbs ask of embeddings before they use them."""

from dataclasses import replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.stats.vectors import normalised, row_keys


def unit_length(data: Embeddings) -> Embeddings:
    views = None if data.views is None else normalised(data.views)
    return replace(data, embeddings=normalised(data.embeddings), views=views)


def require_views(data: Embeddings | ImageSet) -> None:
    if isinstance(data, Embeddings) and data.views is None:
        raise FerrymanError(f"{data.name} has no views, which are needed. Embed with --n-views 8.")


def warn_of_overlap(first: Embeddings, *others: Embeddings) -> None:
    known = row_keys(first.embeddings)
    for other in others:
        if count := int(np.isin(row_keys(other.embeddings), known).sum()):
            warn(
                f"{other.name} shares {count:,} of its {len(other):,} images with {first.name}, "
                "judging by identical embeddings. Accuracy on those is optimistic."
            )
