"""Turn opened inputs into embeddings, loading torch and the encoder only if images need them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ferryman.core.embeddings import Embeddings, check_comparable
from ferryman.core.errors import FerrymanError
from ferryman.data.images import ImageSet
from ferryman.stats.vectors import row_keys

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.workflows.support.image_embedding import ImageEmbedder

# A run folder, `timm:NAME`, `hf:NAME`, or what `load_encoder` returned.
EncoderSpec: TypeAlias = Any


@dataclass
class Embedding:
    """The options that decide how images are embedded."""

    spec: EncoderSpec
    image_size: int | None = None
    device: str | None = None
    skip_unreadable: bool = False
    layer: str = "backbone"
    seed: int = 0
    devices: int = 1
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def encoder(self) -> "Encoder":
        from ferryman.workflows.load_encoder import load_encoder

        return load_encoder(self.spec, image_size=self.image_size)

    @cached_property
    def embedder(self) -> "ImageEmbedder":
        from ferryman.workflows.support.image_embedding import ImageEmbedder

        return ImageEmbedder(self)

    def embed_all(
        self,
        *inputs: ImageSet | Embeddings,
        n_views: Sequence[int] = (),
        warn_of_overlap: bool = True,
    ) -> list[Embeddings]:
        """Embed those that are images, after checking that every image of them can be read."""
        images = [data for data in inputs if isinstance(data, ImageSet)]
        if images and self.spec is None:
            raise FerrymanError(
                f"{images[0].name} holds images, which need an encoder. Pass --encoder with a run "
                "folder, timm:NAME or hf:NAME, or pass embedding files."
            )
        prepared = [self.embedder.prepare(data) for data in images]
        embedded = [
            self.embedder.embed(prepared.pop(0), views or 0) if isinstance(data, ImageSet) else data
            for data, views in zip_longest(inputs, n_views)
        ]
        for other in embedded[1:]:
            check_comparable(embedded[0], other)
        if warn_of_overlap:
            self.warnings += _shared_image_warnings(embedded)
        return embedded


def _shared_image_warnings(embedded: list[Embeddings]) -> list[str]:
    keys = [row_keys(data.embeddings) for data in embedded]
    counts = [int(np.isin(others, keys[0]).sum()) for others in keys[1:]]
    return [
        f"{other.name} shares {count:,} of its {len(other):,} images with {embedded[0].name}, "
        "judging by identical embeddings. Accuracy on those is optimistic."
        for other, count in zip(embedded[1:], counts, strict=True)
        if count
    ]
