"""`embed`: images to embeddings."""

import hashlib
import secrets
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ferryman.core.embedding_files import check_destination, save_embeddings
from ferryman.core.embeddings import Embeddings, joined
from ferryman.core.errors import FerrymanError, require_at_least
from ferryman.core.progress import silenced
from ferryman.core.results import NOT_IN_JSON, Result, Table
from ferryman.encoders.devices import choose_device
from ferryman.training import processes
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.embedding_store import DiskStore
from ferryman.workflows.support.image_embedding import Prepared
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
    devices: int = 1,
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
    An interrupted call with an `out` goes on where it stopped when it is repeated.
    """
    require_at_least("--n-views", n_views, 0)
    out = None if out is None else Path(out)
    if out:
        check_destination(out)
        refuse_to_replace_input(out, data)
    chosen = choose_device(device)
    processes.team_size(devices, chosen)
    with processes.form_team(1, chosen) as team, silenced(not team.leads):
        embedding = Embedding(
            encoder, image_size, str(team.device), skip_unreadable, layer, seed, devices
        )
        source = Input(data, "", labels, split, domain, label_column)
        images = source.open_images(embedding.warnings, limit, seed)
        if len(images) < team.size:
            raise FerrymanError(
                f"{images.name} has fewer images than there are processes. Use fewer."
            )
        prepared = embedding.embedder.prepare(
            images.take(np.arange(len(images))[team.share(len(images))])
        )
        store = _resumable_store(out, team.rank, embedding, prepared, n_views) if out else None
        embedded = embedding.embedder.embed(prepared, n_views, parts=True, store=store)
        if team.size > 1 and (shares := team.to_leader((embedded, embedding.warnings))):
            embedded = joined([share for share, _ in shares])
            embedding.warnings[:] = dict.fromkeys(note for _, notes in shares for note in notes)
        if out and team.leads:
            save_embeddings(embedded, out)
        team.largest(0)  # No progress is dropped before the file is whole.
        if store:
            store.remove()
    fingerprint = embedded.meta["fingerprint"]
    return EmbedResult(
        len(embedded), embedded.width, fingerprint, out, embedded, warnings=embedding.warnings
    )


def _resumable_store(
    out: Path, rank: int, embedding: Embedding, prepared: Prepared, n_views: int
) -> DiskStore:
    digest = hashlib.sha256()
    content = prepared.fingerprint or secrets.token_hex()
    for part in (embedding.embedder.meta, embedding.seed, n_views, content, *prepared.images.ids):
        digest.update(ascii(part).encode())
    folder = out.with_name(f".{out.name}.ferryman-progress-{rank}")
    store = DiskStore(len(prepared.images), folder, digest.hexdigest())
    if store.done:
        embedding.warnings.append(f"Went on from an interrupted embed, at image {store.done:,}.")
    return store
