"""`embed` in one pass. Under torchrun, each process takes a shard of the images."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from ferryman.core.embedding_files import save_embeddings
from ferryman.core.embeddings import Embeddings, joined
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import silenced
from ferryman.core.settings import Settings
from ferryman.core.warnings import collected, warn
from ferryman.data.images import ImageSet
from ferryman.data.origin import with_origin
from ferryman.embedding.embedder import Embedder, collect
from ferryman.embedding.store import job_of, store_beside
from ferryman.workflows.jobs.output import Output


def is_launched() -> bool:
    """Whether this is one of several processes that share the job."""
    return os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ


def embedded_in_shards(
    images: ImageSet,
    embedder_with: Callable[[Settings], Embedder],
    settings: Settings,
    n_views: int,
    devices: int,
    output: Output | None,
) -> Embeddings:
    from ferryman.encoders.devices import choose_device
    from ferryman.training import distributed

    chosen, out = choose_device(settings.device), output.file if output else None
    distributed.group_size(devices, chosen)
    with (
        distributed.start_group(1, chosen) as group,
        silenced(not group.is_main),
        ExitStack() as stack,
    ):
        here = replace(settings, device=str(group.device)) if group.size > 1 else settings
        embedder = embedder_with(here)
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
        if output and out and group.is_main:
            save_embeddings(with_origin(embedded, images, output.local), out)
            output.finish()
        group.all_max(0)  # No progress is dropped before the file is whole.
    return with_origin(embedded, images, None)
