"""The patches of many images, which are kept on disk while a detector is fitted."""

import tempfile
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.progress import announce, progress
from ferryman.core.tiling import Tiling
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import readable
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.features import FeatureExtractor

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

FULL_PRECISION = "A threshold for defects holds only in full precision, so --fast is not used."


@dataclass(frozen=True)
class PatchStore:
    """`patches` is (images, cells, width). `means` has each image's mean patch, to find groups."""

    images: ImageSet
    patches: np.ndarray
    sizes: list[tuple[int, int]]
    means: Embeddings
    tiling: Tiling
    extractor: FeatureExtractor

    @classmethod
    def of(cls, images: ImageSet, embedder: Embedder) -> "PatchStore":
        """An image size that the user has given is that of the whole image, with no tiles."""
        from ferryman.embedding.tiles import patches_of, tiling_for

        if (settings := embedder.settings).fast:
            warn(FULL_PRECISION)
        images = readable(images, settings.skip_unreadable)
        warn(*images.warnings)
        embedder.expect(images)
        extractor = FeatureExtractor(embedder.spec, images._composite, device=settings.device)
        whole = embedder.spec is not None and embedder.spec.image_size is not None
        tiling, sizes, means = tiling_for(extractor, None if whole else images), [], []
        if tiling.across * tiling.down > 1:
            announce(f"Each image is seen in {tiling.across} × {tiling.down} tiles.")
        with tempfile.TemporaryFile() as file, progress("Embedding", len(images)) as report:
            for each in patches_of(extractor, tiling, images):
                file.write(each.vectors.tobytes())
                sizes.append(each.size)
                means.append(each.vectors.mean(axis=0))
                report(len(sizes))
            file.flush()
            mapped = np.memmap(file, np.float32, "r", shape=(len(images), *each.vectors.shape))
        found = from_arrays({"embeddings": np.array(means), "meta": extractor.meta}, images.name)
        found = replace(found, samples=images.samples)
        return cls(images, np.asarray(mapped), sizes, found, tiling, extractor)

    @property
    def encoder(self) -> "Encoder":
        return self.extractor.network.as_encoder()
