"""Pass or fail, from good parts and perhaps a few defects."""

from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.data.groups.finding import check_groups
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of
from ferryman.data.sources import Source
from ferryman.data.tables.templates import was_reviewed
from ferryman.embedding.provenance import open_for
from ferryman.models.defects.model import DefectModel
from ferryman.models.defects.patch_store import PatchStore
from ferryman.models.defects.predictor import DefectPredictor
from ferryman.models.defects.targets import outcomes_of, with_normal_class
from ferryman.models.model import Model
from ferryman.models.stored import save_model
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.fit_summaries import DefectFitResult
from ferryman.workflows.predict_result import PredictResult
from ferryman.workflows.tasks.base import (
    AuditRequest,
    FitRequest,
    ModelRequest,
    PredictRequest,
    Task,
)
from ferryman.workflows.tasks.classes import one_row_each
from ferryman.workflows.tasks.predicting import PredictionJob

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.models.export.graph import Exported


class DefectTask(Task):
    name = "defects"

    def fit(self, request: FitRequest) -> FitResult:
        from ferryman.models.defects.fitting import DefectFitter, images_to_read

        embedder, out, rate = request.embedder, request.out, request.options["false_alarms"]
        settings, source = (
            embedder.settings,
            replace(request.target, needs_images=True, for_defects=True),
        )
        opened = cast(ImageSet, open_for(settings, source, encoder=embedder.spec)[0])
        images, normal = with_normal_class(
            opened, request.options["normal"], source.labels is not None
        )
        check_groups(request.groups, images.samples, images.name)
        outcomes = outcomes_of(images, normal, was_reviewed(source.labels))
        store = PatchStore.of(images_to_read(images, outcomes, rate, settings.seed), embedder)
        fitter, images = DefectFitter(store, normal, request.groups, settings.seed), store.images
        labels = np.array([*images.class_names, None], object)[images.labels]
        found = fitter.calibrated(str(out), fitter.validated(labels), rate)
        save_model(model := found.model, out, store.encoder)
        n_labelled, recall = int(images.samples.targets.known.sum()), found.detection.recall
        return DefectFitResult(
            out,
            model.method,
            model.classes,
            n_labelled,
            n_unlabelled=len(images) - n_labelled,
            interval={"low": recall.low, "high": recall.high} if recall else None,
            recall=found.recall_by_kind,
            suspects=found.suspects,
            groups=found.groups,
            task=self.name,
            detection=found.detection,
        )

    def predict(self, using: ModelRequest, request: PredictRequest) -> PredictResult:
        from ferryman.report.heat_maps import MapFolder

        (opened,), predictor = (
            self.opened(using, request.source),
            cast(DefectPredictor, self.predictor(using)),
        )
        inputs = [request.source.data, using.model and using.model.what]
        folder = request.maps and MapFolder(request.maps, opened.ids, request.overwrite, inputs)
        job = PredictionJob(self, using, request.settings, predictor, None)
        result = one_row_each(job, opened, request)
        if folder:
            folder.write(predictor.loaded, images_of(opened), result.predictions)
        return replace(result, threshold=predictor.model.threshold, maps=request.maps)

    def audit(self, using: ModelRequest, request: AuditRequest) -> AuditResult:
        from ferryman.workflows.audit_defects import audit_defects

        opened, predictor = (
            self.opened(using, *request.sources),
            cast(DefectPredictor, self.predictor(using)),
        )
        return audit_defects(opened, predictor, request.options, request.fail_under, request.out)

    def reference(self, using: ModelRequest, source: Source) -> ImagesOrEmbeddings:
        return self.opened(using, replace(source, for_defects=True))[0]

    def exported(
        self, encoder: "Encoder | None", model: Model | None, format: str, int8: bool
    ) -> "Exported":
        from ferryman.models.export.defects import ExportedDetector

        detector = cast(DefectModel, model)
        if not encoder or format not in ("onnx", "torch") or int8:
            raise FerrymanError(
                f"{detector.name} finds defects, and its threshold holds only for its own encoder "
                "in full precision. Export it to an .onnx or .pt2 file, without --int8."
            )
        return ExportedDetector(encoder, detector)
