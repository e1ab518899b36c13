"""`embed`: images to embeddings."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option, PathLike
from ferryman.core.progress import silenced
from ferryman.core.results import NOT_IN_JSON, Result, Table
from ferryman.core.settings import FastOptions, Settings
from ferryman.core.warnings import collected, warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    import numpy as np

    from ferryman.core.embeddings import Embeddings


@dataclass
class EmbedResult(Result):
    """The result of `embed`. Other verbs accept it as their data.

    Attributes
    ----------
    embeddings : ndarray of shape (n, dim)
        One row per image.
    n, dim : int
        The number of images, and the number of values per embedding.
    fingerprint : str
        A digest of the weights, the preprocessing and the layer. Only embeddings with the same
        fingerprint can be compared.
    out : Path or None
        The file that was written, if any.
    data : Embeddings
        Everything that the file holds, such as `ids`, `labels` and `class_names`.
    engine : {'float32', 'int8', 'float16'}
        The precision that the network ran in.
    """

    n: int
    dim: int
    fingerprint: str
    out: Path | None
    data: "Embeddings" = field(metadata=NOT_IN_JSON)
    engine: str = "float32"

    @property
    def embeddings(self) -> "np.ndarray":
        return self.data.embeddings

    def summary(self) -> list[str | Table]:
        place = f" into {self.out}" if self.out else ""
        return [f"Embedded {counted(self.n, 'image')}{place}, with {self.dim:,} values per image."]


@verb("photos/ --encoder run --out photos.npz")
def embed(
    data: o.Data,
    *,
    encoder: Annotated[Any, o.encoder_option("Default: DINOv2.")] = None,
    out: Annotated[
        PathLike | None, o.path_option("An .npz or .parquet file to write.", "FILE", required=True)
    ] = None,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    n_views: Annotated[
        int,
        Option("Also embed this many views per image. All but the first are random.", "N", least=0),
    ] = 0,
    devices: o.Devices = 1,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> EmbedResult:
    """Turn images into embeddings.

    The embeddings record where their images are. If a call that writes to `out` is interrupted,
    repeat it to resume where it stopped.

    Returns
    -------
    EmbedResult
        The embeddings, with their ids and labels.

    Examples
    --------
    >>> ferryman.embed("photos", encoder="run", out="photos.npz").embeddings.shape
    (36, 256)
    """
    import numpy as np

    from ferryman.core.embedding_files import claim_embeddings, save_embeddings
    from ferryman.core.embeddings import engine_of, joined
    from ferryman.data.origin import with_origin
    from ferryman.data.sources import Source, open_images
    from ferryman.embedding.embedder import Embedder, collect
    from ferryman.embedding.provenance import provenance_of
    from ferryman.embedding.store import job_of, store_beside
    from ferryman.encoders.devices import choose_device
    from ferryman.training import distributed

    settings, out = Settings(**shared), None if out is None else Path(out)
    if out:
        claim_embeddings(out, overwrite, [data, encoder, labels])
    chosen = choose_device(settings.device)
    distributed.group_size(devices, chosen)
    with (
        distributed.start_group(1, chosen) as group,
        silenced(not group.is_main),
        ExitStack() as stack,
    ):
        here = replace(settings, device=str(group.device)) if group.size > 1 else settings
        embedder = Embedder(encoder, here, image_size, layer, devices=devices)
        source = Source(data, labels, split, domain)
        (images,) = open_images(settings, source, encoder=provenance_of(encoder))
        if len(images) < group.size:
            raise FerrymanError(
                f"{images.name} has fewer images than there are processes. Use fewer processes."
            )
        embedder.settle_engine(images)  # On the whole set, so that all processes agree.
        own = images.take(np.arange(len(images))[group.shard(len(images))])
        (shard,) = embedder.prepare(own, n_views=[n_views])
        store = None
        if out:
            made_by = embedder.inference.engine.written_into(embedder.meta)
            job = job_of(shard.fingerprint, made_by, settings.seed, n_views, *shard.images.ids)
            store = stack.enter_context(store_beside(out, group.rank, len(shard.images), job))
        embedded = embedder.wrap(collect(shard, store), shard.images)
        if group.size > 1 and (shards := group.gather_objects((embedded, collected()))):
            embedded = joined([each for each, _ in shards])
            warn(*(warning for _, noticed in shards for warning in noticed))
        if out and group.is_main:
            save_embeddings(with_origin(embedded, images, out), out)
        group.all_max(0)  # No progress is dropped before the file is whole.
    embedded = with_origin(embedded, images, None)
    fingerprint, engine = embedded.meta["fingerprint"], engine_of(embedded.meta)
    return EmbedResult(len(embedded), embedded.width, fingerprint, out, embedded, engine)
