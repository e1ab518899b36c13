"""`predict`, one part at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ferryman.core.embeddings import EXACT_ENGINE
from ferryman.core.errors import FerrymanError
from ferryman.core.parts import PREDICTIONS
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.parts import parts_of
from ferryman.models.prediction_tables import batch_of, table_of
from ferryman.models.predictions import Predictions
from ferryman.models.predictor import Batch, Predictor
from ferryman.models.stored import stored_model
from ferryman.workflows.jobs.running import Finished, Job, on_worker, opened, run_job
from ferryman.workflows.tasks.base import ModelRequest, PredictRequest, Task

if TYPE_CHECKING:
    from ferryman.embedding.inference import Engine


@dataclass
class PredictionJob(Job):
    """`data` may name the classes of a model that only numbers them."""

    task: Task
    using: ModelRequest
    settings: Settings
    predictor: Predictor
    data: ImagesOrEmbeddings | None
    kind, title = PREDICTIONS, "Predicting"

    @property
    def engine(self) -> str:
        lower = self.predictor.running.lower_precision
        return lower.name if lower else EXACT_ENGINE

    def identity(self) -> list[Any]:
        from joblib import hash as digest_of

        spec, running = self.using.model, self.predictor.running
        if spec and (model := stored_model(spec.what)):
            own = digest_of([model.classes, model.meta.get("fingerprint"), model._stored()])
        else:
            own = (
                None if self.predictor.network or not spec else digest_of([spec.what, spec.classes])
            )
        return [self.task.name, own, running.identity() if "network" in vars(running) else None]

    def table(self, part: ImagesOrEmbeddings) -> Any:
        batches = [*self.predictor.predictions(part)]
        fitted = [each.fitted for each in batches if each.fitted is not None]
        found = Predictions._joined([each.predictions for each in batches])
        return table_of(Batch(found, batches[0].engine, np.concatenate(fitted) if fitted else None))

    def for_workers(self) -> Callable[[], Job]:
        using, running = self.using, self.predictor.running
        model, encoder = using.model, using.encoder
        if model and (stored := stored_model(model.what)):
            loaded = stored if stored.extractor else stored._with_encoder_loaded("cpu")
            model = replace(model, what=loaded)
        elif self.predictor.network:
            model = running.portable_spec()
        if encoder is not None and not self.predictor.network:
            encoder = running.portable_spec()
        using = replace(using, model=model, encoder=encoder, settings=on_worker(self))
        first = self.data and next(parts_of(self.data))
        return partial(_built, self.task, using, first, running.lower_precision)


def _built(
    task: Task, using: ModelRequest, data: ImagesOrEmbeddings | None, engine: "Engine | None"
) -> Job:
    predictor = task.predictor(using, data)
    predictor.running.adopt_engine(engine)
    return PredictionJob(task, using, using.settings, predictor, data)


@contextmanager
def batches_for(
    job: PredictionJob, data: ImagesOrEmbeddings, request: PredictRequest
) -> Iterator[Iterator[Batch]]:
    """The predictions in order. Those of a long job are first written as parts, and read back."""
    output, n_images = request.output, len(data) * isinstance(data, ImageSet)
    if output and (output.folder or request.ray) and request.maps:
        raise FerrymanError("--maps does not work with --ray or a folder as --out. Leave one out.")
    if output and output.folder and request.by:
        raise FerrymanError("--by writes one CSV file. Change --out to a file.")
    if not (output and (request.ray or output.needs_parts(n_images))) or request.maps:
        yield job.predictor.predictions(data)
        return
    if n_images and (running := job.predictor.running).spec:
        running.load_for(data)
        running.settle_engine(data)
    with output.parts() as folder:
        yield _read_back(run_job(job, data, folder, request.ray), data.ids)


def _read_back(found: Finished, ids: list[str]) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    known = iter(ids)
    for place in found.places:
        with opened(place) as file:
            batch = batch_of(pq.ParquetFile(file).read(use_threads=False))
        # The set's own strings, so that a million ids are not held twice.
        batch.predictions.ids[:] = [
            next(own for own in known if own == each) for each in batch.predictions.ids
        ]
        yield batch
