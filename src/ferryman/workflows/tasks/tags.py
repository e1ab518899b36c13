"""Any number of tags per image."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import scipy

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.core.warnings import collecting
from ferryman.data.groups.finding import check_groups
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.sources import LabelUse, Source, open_sources
from ferryman.data.tables.tags import are_several
from ferryman.data.tables.templates import LabelTemplate
from ferryman.embedding.provenance import open_for
from ferryman.models.model import Model
from ferryman.models.predictor import Predictor
from ferryman.models.stored import save_model
from ferryman.models.tags.model import TagModel
from ferryman.models.tags.predicting import tag_all
from ferryman.models.tags.predictor import TagPredictor
from ferryman.models.tags.scores import expected_f1, image_f1, tag_scores
from ferryman.stats.intervals import Rate
from ferryman.stats.sampling_design import draw_for_accuracy
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.fit_summaries import TagFitResult
from ferryman.workflows.predict_result import PredictResult, TagPredictResult
from ferryman.workflows.tasks.base import (
    AuditRequest,
    FitRequest,
    ModelRequest,
    PredictRequest,
    Task,
)
from ferryman.workflows.tasks.predicting import PredictionJob, batches_for

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.models.export.graph import Exported


def holds_tags(source: Source, settings: Settings) -> bool:
    """Whether its labels leave no doubt that they are tags."""
    with collecting(), suppress(FerrymanError):
        tags = open_sources(settings, replace(source, for_tags=True))[0].samples.tags
        return tags is not None and are_several(tags)
    return False


class TagTask(Task):
    name = "tags"

    def opened(
        self, using: ModelRequest, *sources: Source, like: Any = None
    ) -> list[ImagesOrEmbeddings]:
        """Images that nobody has checked are kept, since they still show what is usual."""
        wanted = (replace(each, for_tags=True, label_use=LabelUse.SCARCE) for each in sources)
        return super().opened(using, *wanted, like=like)

    def predictor(
        self, using: ModelRequest, labelled: ImagesOrEmbeddings | None = None
    ) -> TagPredictor:
        model = using.model and replace(using.model, multi_label=True)
        if labelled is not None and (tags := labelled.samples.tags) and tags.names:
            # It names the outputs of a model that only numbers them.
            samples = labelled.samples.with_labels(
                np.arange(len(labelled)) % len(tags.names), tags.names
            )
            labelled = replace(labelled, samples=samples)
        found = super().predictor(replace(using, model=model), labelled)
        return found if isinstance(found, TagPredictor) else TagPredictor(found)

    def fit(self, request: FitRequest) -> FitResult:
        from ferryman.models.tags.fitting import TagFitter, checked_tags, tags_of

        embedder, settings = request.embedder, request.embedder.settings
        sources = replace(request.target, for_tags=True), *request.others
        opened = open_for(settings, *sources, encoder=embedder.spec)
        names = checked_tags(opened[0]).names
        check_groups(request.groups, opened[0].samples, opened[0].name)
        data, *more = embedder.embed_all(*opened)
        network, tags = embedder.encoder_to_store(data), tags_of(data).on(names)
        found = TagFitter(data, request.groups, settings.seed, *more).fit(str(request.out), tags)
        save_model(found.model, request.out, network)
        return TagFitResult(
            request.out,
            found.model.method,
            names,
            int(tags.known.sum()),
            n_unlabelled=int((~tags.known).sum()) + sum(map(len, more)),
            cross_validation={found.model.method: found.f1.value} if found.f1 else {},
            interval={"low": found.f1.low, "high": found.f1.high} if found.f1 else None,
            recall={name: each.recall.value for name, each in found.scores.items() if each.recall},
            suspects=found.suspects,
            groups=found.groups,
            task=self.name,
            tags=found.scores,
        )

    def predict(self, using: ModelRequest, request: PredictRequest) -> PredictResult:
        if request.maps or request.by:
            raise FerrymanError("--maps and --by do not apply to tags. Leave them out.")
        (opened,) = self.opened(using, request.source)
        predictor = self.predictor(using, opened)
        if request.source.labels is None and using.settings.label_column is None:
            opened = predictor.without_foreign_tags(opened)
        job = PredictionJob(self, using, request.settings, predictor, opened)
        with batches_for(job, opened, request) as batches:
            done = tag_all(opened, batches, request.out, request.output is not None)
        found, truth, probabilities = done.predictions, done.truth, done.probabilities
        result = TagPredictResult(
            str(predictor.name), request.out, len(found), None, done.counts, predictions=found
        )
        result.engine, thresholds = done.engine, predictor.thresholds(len(found.classes))
        if truth.known.any():
            f1 = Rate.of(image_f1(probabilities > thresholds, truth.values)[truth.known])
            result.accuracy, result.interval, result.n_scored = (
                f1.value,
                {"low": f1.low, "high": f1.high},
                f1.n,
            )
            result.tags = tag_scores(probabilities, thresholds, truth)
            result.recall = {name: each.recall for name, each in result.tags.items() if each.recall}
        return result

    def audit(self, using: ModelRequest, request: AuditRequest) -> AuditResult:
        from ferryman.workflows.audit_tags import audit_tags

        opened = self.opened(using, *request.sources)
        predictor = self.predictor(using, opened[0])
        return audit_tags(opened, predictor, request.options, request.fail_under, request.out)

    def reference(self, using: ModelRequest, source: Source) -> ImagesOrEmbeddings:
        from ferryman.drift.tagging import require_checked

        require_checked(opened := self.opened(using, source)[0])
        return opened

    def exported(
        self, encoder: "Encoder | None", model: Model | None, format: str, int8: bool
    ) -> "Exported":
        from ferryman.models.export.tags import ExportedTagger

        if format not in ("onnx", "torch"):
            raise FerrymanError(
                f"--format {format} holds no tags. Export to an .onnx or .pt2 file."
            )
        return ExportedTagger(encoder, cast(TagModel, model))

    def audit_sample(
        self, template: LabelTemplate, source: Embeddings | None, predictor: Predictor, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        tagger, data = cast(TagPredictor, predictor), template.data
        expected, waiting = np.full(len(data), 0.5), template.waiting
        if data.logits is not None:
            logits, fitted = tagger.held_out(data)
            probabilities, waiting = scipy.special.expit(logits), waiting[~fitted[waiting]]
            expected = expected_f1(
                probabilities > tagger.thresholds(logits.shape[1]), probabilities
            )
        rows, weights = draw_for_accuracy(
            expected[waiting], min(template.budget, len(waiting)), seed
        )
        return waiting[rows], weights
