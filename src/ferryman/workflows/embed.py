"""`embed`: images to embeddings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack, cast

from ferryman.core.addresses import Place
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option, PathLike
from ferryman.core.results import NOT_IN_JSON, Result, Table
from ferryman.core.settings import FastOptions, Settings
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
    out : Path, str or None
        The file or folder that was written, if any. An address is a string.
    data : Embeddings
        Everything that it holds, such as `ids`, `labels` and `class_names`. After a job that ran in
        parts, this and `embeddings` are read from `out` when they are first used.
    engine : {'float32', 'int8', 'float16'}
        The precision that the network ran in.
    """

    n: int
    dim: int
    fingerprint: str
    out: Path | str | None
    _data: "Embeddings | Place" = field(repr=False, metadata=NOT_IN_JSON)
    engine: str = "float32"

    @property
    def data(self) -> "Embeddings":
        from ferryman.data.sources import embeddings_at

        if isinstance(place := self._data, Place):
            if (found := embeddings_at(place)) is None:
                raise FerrymanError(f"{place} no longer holds embeddings. Embed the images again.")
            self._data = found
        return cast("Embeddings", self._data)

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
        PathLike | None,
        o.path_option(
            "An .npz or .parquet file to write, or a folder for parquet parts. It can be an "
            "address such as s3://bucket/embeddings/.",
            "PATH",
            required=True,
            address="kept",
        ),
    ] = None,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    n_views: Annotated[
        int,
        Option("Also embed this many views per image. All but the first are random.", "N", least=0),
    ] = 0,
    devices: o.Devices = 1,
    ray: o.Ray = None,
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
    from ferryman.core.embedding_files import claim_embeddings
    from ferryman.core.embeddings import engine_of
    from ferryman.data.sources import Source, open_images
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import provenance_of
    from ferryman.workflows.jobs.embedding import embedded_in_parts
    from ferryman.workflows.jobs.on_ray import settings_for
    from ferryman.workflows.jobs.output import Output
    from ferryman.workflows.jobs.shards import embedded_in_shards, is_launched

    settings = Settings(**shared)
    here = settings_for(ray, out, settings, devices)
    inputs = [data, encoder, labels]
    output = None if out is None else Output(out, overwrite, inputs, claim_embeddings, True)
    source = Source(data, labels, split, domain)
    (images,) = open_images(settings, source, encoder=provenance_of(encoder))

    def embedder_with(settings: Settings) -> Embedder:
        return Embedder(encoder, settings, image_size, layer, devices=devices)

    if output and (ray or output.folder or (output.needs_parts(len(images)) and not is_launched())):
        embedder = embedder_with(here)
        n, dim, meta = embedded_in_parts(images, embedder, settings, n_views, output, ray)
        found: Embeddings | Place = output.place.absolute()
    else:
        found = embedded_in_shards(images, embedder_with, settings, n_views, devices, output)
        n, dim, meta = len(found), found.width, found.meta
    shown, engine = output.shown if output else None, engine_of(meta)
    return EmbedResult(n, dim, meta["fingerprint"], shown, found, engine)
