"""`embed`: images to embeddings."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ferryman.core.embedding_files import check_destination, save_embeddings
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import require_at_least
from ferryman.core.results import NOT_IN_JSON, Result, Table
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike, refuse_to_replace_input
from ferryman.workflows.support.verb import verb


@dataclass
class EmbedResult(Result):
    """`data` holds everything that the file does. Other verbs accept this result as DATA."""

    n: int
    dim: int
    fingerprint: str
    out: Path | None
    data: Embeddings = field(metadata=NOT_IN_JSON)

    @property
    def embeddings(self) -> np.ndarray:
        return self.data.embeddings

    def summary(self) -> list[str | Table]:
        place = f" into {self.out}" if self.out else ""
        return [f"Embedded {self.n:,} images as {self.dim} numbers each{place}."]


@verb
def embed(
    data: Data,
    *,
    encoder: EncoderSpec,
    out: PathLike | None = None,
    image_size: int | None = None,
    layer: str = "backbone",
    n_views: int = 0,
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> EmbedResult:
    """Embed images, and write them to `out` (.npz or .parquet) if it is given.

    `n_views` also stores that many views of each image: the plain one, then random ones.
    """
    require_at_least("--n-views", n_views, 0)
    out = None if out is None else Path(out)
    if out:
        check_destination(out)
        refuse_to_replace_input(out, data)
    embedding = Embedding(encoder, image_size, device, skip_unreadable, layer, seed)
    source = Input(data, "", labels, split, domain, label_column)
    images = source.open_images(embedding.warnings, limit, seed)
    embedder = embedding.embedder
    embedded = embedder.embed(embedder.prepare(images), n_views, parts=True)
    if out:
        save_embeddings(embedded, out)
    fingerprint = embedded.meta["fingerprint"]
    return EmbedResult(
        len(embedded), embedded.width, fingerprint, out, embedded, warnings=embedding.warnings
    )
