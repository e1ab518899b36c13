"""One class per image."""

from collections import Counter
from dataclasses import replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ferryman.core.embeddings import Embeddings, engine_of
from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.checks import require_views
from ferryman.data.classes import classes_of
from ferryman.data.groups.finding import check_groups, grouped
from ferryman.data.groups.rules import stated_rule
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.sources import LabelUse, Source
from ferryman.data.tables.templates import LabelTemplate, chosen_for_training
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.provenance import open_for
from ferryman.models.class_model import ClassModel
from ferryman.models.model import Model
from ferryman.models.predicting import predict_all, predict_by_group
from ferryman.models.predictor import Predictor
from ferryman.models.predictors import classifier_name, first_labelled
from ferryman.models.stored import save_model
from ferryman.models.tiles import tile_of, warn_of_scenes
from ferryman.training.refining.choice import EncoderChoice
from ferryman.training.refining.option import decide
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.predict_result import PredictResult
from ferryman.workflows.tasks.base import (
    AuditRequest,
    FitRequest,
    ModelRequest,
    PredictRequest,
    Task,
)
from ferryman.workflows.tasks.mapping import predict_tiles
from ferryman.workflows.tasks.predicting import PredictionJob, batches_for

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.models.export.graph import Exported


class ClassTask(Task):
    name = "classes"

    def fit(self, request: FitRequest) -> FitResult:
        from ferryman.classifiers.few_labels import FewLabelClassifier
        from ferryman.models.classification import TrainingData, check_classes, fit_model
        from ferryman.report.plots import draw_review

        embedder, labels, options = request.embedder, request.target.labels, request.options
        settings, probe, max_error = embedder.settings, options["probe"], options["max_error"]
        sources = {"target": request.target} | {each.role: each for each in request.others}
        opened = dict(
            zip(sources, open_for(settings, *sources.values(), encoder=embedder.spec), strict=True)
        )
        check_classes(opened["target"], opened.get("source"))
        role = "target" if classes_of(opened["target"]) else "source"
        check_groups(request.groups, opened[role].samples, opened[role].name)
        if max_error is not None and role != "target":
            raise FerrymanError(
                f"--max-error needs labels of {opened['target'].name}, on which to measure the "
                "error. Label some of its images, or leave out --max-error."
            )
        views = dict.fromkeys(opened, 0)
        if probe == "augmented-mean":
            require_views(opened[role])
            views[role] = options["n_views"]
        embedder, embedded, choice = _embedded(request, [*opened.values()], [*views.values()])
        network = embedder.encoder_to_store(*embedded)
        data = TrainingData(**dict(zip(opened, embedded, strict=True))).grouped(request.groups)
        if max_error is not None and chosen_for_training(labels, data.target).any():
            warn(
                f"The images in {labels} were chosen for training, and are not a random sample. "
                "The error outside review may be higher on other images."
            )
        classifier = FewLabelClassifier(probe, options["balanced"], settings.seed)
        found = fit_model(str(request.out), data, classifier, max_error)
        draw = partial(draw_review, found.review) if found.review and found.review.curve else None
        model = replace(found.model, tile=tile_of(opened["target"]))
        save_model(model, request.out, network, draw_review=draw)
        return FitResult(
            request.out,
            model.method,
            model.classes,
            found.n_labelled,
            found.n_unlabelled,
            len(data.source or ()),
            found.cross_validation,
            found.interval,
            found.recall,
            options["balanced"],
            found.suspects,
            found.groups,
            found.by_group,
            found.review,
            encoder=choice,
        )

    def predict(self, using: ModelRequest, request: PredictRequest) -> PredictResult:
        if request.maps:
            return predict_tiles(using, request)
        (opened,) = self.opened(using, request.source)
        predictor = self.predictor(using)
        if isinstance(model := getattr(predictor, "stored", None), ClassModel) and isinstance(
            opened, ImageSet
        ):
            warn_of_scenes(model, opened)
        return one_row_each(
            PredictionJob(self, using, request.settings, predictor, None), opened, request
        )

    def audit(self, using: ModelRequest, request: AuditRequest) -> AuditResult:
        from ferryman.drift.auditing import check_sets, run_audit
        from ferryman.report.audit_page import write_audit
        from ferryman.report.verdict import verdict

        opened, options, fail_under = (
            self.opened(using, *request.sources),
            request.options,
            request.fail_under,
        )
        check_sets(opened, options)
        predictor = self.predictor(using, first_labelled(*opened))
        done = run_audit(opened, predictor, options)
        for found in done.targets:
            found.passed = found.reaches(fail_under)
            found.verdict = verdict(found, done.source.accuracy, fail_under)
            warn(*(f"{found.name}: {warning}" for warning in found.warnings))
        result = AuditResult(
            classifier_name(done.classifier, predictor),
            done.source,
            done.targets,
            done.classifier,
            done.sets[0].data.meta.get("encoder"),
            options.normalize,
            options.negatives,
            options.seed,
            fail_under,
            None if fail_under is None else all(found.passed for found in done.targets),
            request.out,
            date=date.today().isoformat(),
            image_size=predictor.image_size(done.sets[0].data),
            engine=", ".join(dict.fromkeys(engine_of(each.data.meta) for each in done.sets)),
            task=self.name,
        )
        if request.out:
            images = [each.images for each in done.sets]
            commands = [request.commands(n, images[n] is not None) for n in range(1, len(images))]
            commands = [replace(each, can_adapt=self.name == ClassTask.name) for each in commands]
            write_audit(request.out, result.to_dict(), done.source, done.targets, images, commands)
        return result

    def reference(self, using: ModelRequest, source: Source) -> ImagesOrEmbeddings:
        from ferryman.drift.reference import check_classes

        (opened,) = self.opened(using, replace(source, label_use=LabelUse.REQUIRED))
        check_classes(opened)
        return opened

    def exported(
        self, encoder: "Encoder | None", model: Model | None, format: str, int8: bool
    ) -> "Exported":
        from ferryman.models.export.graph import Exported

        return Exported(encoder, cast(Any, model))

    def audit_sample(
        self, template: LabelTemplate, source: Embeddings | None, predictor: Predictor, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        from ferryman.drift.labelled_sample import draw_audit_sample

        return draw_audit_sample(template, source, bool(predictor.name), predictor.record, seed)


def _embedded(
    request: FitRequest, opened: list[ImagesOrEmbeddings], n_views: list[int]
) -> tuple[Embedder, list[Embeddings], EncoderChoice | None]:
    """The encoder that `--refine` asks for, and its embeddings of each set."""
    embedder, mode = request.embedder, request.options["refine"]
    given = [name for name in ("source", "probe") if request.options[name] is not None]
    candidates, choice = decide(
        mode, embedder, opened, f"--{given[0]} was given" if given else None
    )
    if candidates:
        candidates.learn()
        weight = candidates.best(grouped(candidates.target, request.groups).samples)
        found = candidates.embedded(weight)
        embedder, choice = found.embedder, found.choice
        if not any(n_views):
            return embedder, found.sets, choice
    return embedder, embedder.embed_all(*opened, n_views=n_views), choice


def one_row_each(
    job: PredictionJob, opened: ImagesOrEmbeddings, request: PredictRequest
) -> PredictResult:
    """Predict a label for each image, and write a row for each image or group."""
    predictor, out, by_group = job.predictor, request.out, list[Any]()
    rule = None
    if request.by is not None:
        rule = stated_rule(request.by, opened.samples, opened.name, "--by")
    with batches_for(job, opened, request) as batches:
        if rule:
            seed = job.settings.seed
            scored, by_group = predict_by_group(predictor, opened, batches, rule, out, seed)
        else:
            scored = predict_all(predictor, opened, batches, out, request.output is not None)
    found = scored.predictions
    return PredictResult(
        str(predictor.name),
        request.out,
        len(found),
        None if found.novel is None else int(found.novel.sum()),
        dict.fromkeys(found.classes, 0) | Counter(found.labels),
        scored.accuracy,
        scored.interval,
        scored.n_scored,
        scored.engine,
        None if found.review is None else int(found.review.sum()),
        by_group,
        scored.recall,
        predictions=found,
    )
