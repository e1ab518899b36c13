"""`embed`, one part at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from ferryman.core.embedding_files import join_parts
from ferryman.core.embedding_tables import header_of, table_of
from ferryman.core.errors import FerrymanError
from ferryman.core.parts import EMBEDDINGS
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import with_origin
from ferryman.embedding.embedder import Embedder, collect
from ferryman.embedding.network import NetworkSpec
from ferryman.workflows.jobs.output import Output
from ferryman.workflows.jobs.running import Job, on_worker, run_job
from ferryman.workflows.jobs.shards import is_launched

if TYPE_CHECKING:
    from ferryman.embedding.inference import Engine


@dataclass
class EmbeddingJob(Job):
    """The embeddings record where their images are, also relative to `out`."""

    embedder: Embedder
    settings: Settings
    n_views: int
    out: Path | None
    kind, title = EMBEDDINGS, "Embedding"

    @property
    def engine(self) -> str:
        return self.embedder.inference.engine.name

    def identity(self) -> list[Any]:
        return [*self.embedder.identity(), self.n_views, self.n_views and self.settings.seed]

    def table(self, part: ImagesOrEmbeddings) -> Any:
        (work,) = self.embedder.prepare(part, n_views=[self.n_views], may_spill=False)
        embedded = self.embedder.wrap(collect(work), work.images)
        return table_of(with_origin(embedded, cast(ImageSet, part), self.out))

    def for_workers(self) -> Callable[[], Job]:
        embedder = self.embedder
        options = embedder.layer, embedder.lower_precision, self.n_views, self.out
        return partial(_built, embedder.portable_spec(), on_worker(self), *options)


def embedded_in_parts(
    images: ImageSet,
    embedder: Embedder,
    settings: Settings,
    n_views: int,
    output: Output,
    ray: str | None,
) -> tuple[int, int, dict[str, Any]]:
    """The number of embeddings, their width and their metadata."""
    if is_launched():
        raise FerrymanError("Under torchrun, `embed` writes one file. Change --out, or use --ray.")
    embedder.load_for(images)
    embedder.settle_engine(images)
    with output.parts() as folder:
        job = EmbeddingJob(embedder, settings, n_views, output.local and output.local.absolute())
        found = run_job(job, images, folder, ray)
        if output.file:
            join_parts(found.files, output.file)
            output.finish()
    width = found.schema.field("embeddings").type.list_size
    return found.n, width, header_of(found.schema)["meta"]


def _built(
    spec: NetworkSpec | None,
    settings: Settings,
    layer: str,
    engine: "Engine | None",
    n_views: int,
    out: Path | None,
) -> Job:
    embedder = Embedder(spec, settings, layer=layer)
    embedder.adopt_engine(engine)
    return EmbeddingJob(embedder, settings, n_views, out)
