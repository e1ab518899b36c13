"""A class for each pixel. Audits and monitors judge a map by a sample of its points."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.scenes.labels import names_places, read_points
from ferryman.data.scenes.scene import Scenes
from ferryman.data.sources import LabelUse, Source, open_sources
from ferryman.models.maps.model import MapModel
from ferryman.models.model import Model
from ferryman.models.stored import save_model
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.fit_summaries import MapFitResult
from ferryman.workflows.predict_result import PredictResult
from ferryman.workflows.tasks.base import AuditRequest, FitRequest, ModelRequest, PredictRequest
from ferryman.workflows.tasks.classes import ClassTask
from ferryman.workflows.tasks.mapping import loaded_model, open_scenes, predict_maps

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder
    from ferryman.models.export.graph import Exported
    from ferryman.models.maps.features import SceneFeatures

_FEWEST_LABELS = 20
_MORE_LABELS = (
    "Give masks, or points that were drawn at random, as `ferryman label --task map` does when you "
    "ask it to measure."
)


class MapTask(ClassTask):
    name = "map"

    def fit(self, request: FitRequest) -> FitResult:
        from ferryman.models.maps.fitting import MapFitter, check_map_classes

        embedder, source = request.embedder, request.target
        scenes = open_scenes(source, settings := embedder.settings, encoder=embedder.spec)
        points = read_points(source.labels, scenes, settings.label_column, settings.seed)
        check_map_classes(points, source.labels)
        fitter = MapFitter(scenes, embedder, request.options["zoom"], request.groups)
        check_map_classes((data := fitter.labelled(points)).points, source.labels)
        validated = fitter.validated(data)
        model, scores = fitter.model(str(request.out), data, validated), validated.scores
        save_model(model, request.out, fitter.extractor.network.as_encoder())
        return MapFitResult(
            request.out,
            model.method,
            model.classes,
            len(data.points),
            cross_validation={model.method: scores.accuracy.value} if scores else {},
            interval={"low": scores.accuracy.low, "high": scores.accuracy.high} if scores else None,
            recall={name: each.value for name, each in scores.recall.items()} if scores else {},
            groups=validated.groups,
            task=self.name,
            iou=scores.iou if scores else {},
            points=data.points,
            scale=model.scale,
        )

    def predict(self, using: ModelRequest, request: PredictRequest) -> PredictResult:
        mapper = cast(MapModel, loaded_model(using)).mapper(request.zoom)
        return predict_maps(mapper, using, request)

    def audit(self, using: ModelRequest, request: AuditRequest) -> AuditResult:
        """A second encoder would judge a whole window, and not the point at its centre."""
        weighted = [each if names_places(each) else None for each in request.options.target_labels]
        options = replace(request.options, target_labels=weighted, judge=lambda _: None)
        return super().audit(using, replace(request, options=options))

    def reference(self, using: ModelRequest, source: Source) -> ImagesOrEmbeddings:
        (opened,) = self.opened(using, replace(source, label_use=LabelUse.REQUIRED))
        if len(classes_of(opened)) < 2:
            raise FerrymanError(
                f"{opened.name} has too few labels that measure the map. {_MORE_LABELS}"
            )
        return opened

    def exported(
        self, encoder: "Encoder | None", model: Model | None, format: str, int8: bool
    ) -> "Exported":
        raise FerrymanError(
            "A model for maps reads its scenes in windows, and cannot be exported as one graph. In "
            "your own program, use `ferryman.load_model`."
        )

    def opened(
        self, using: ModelRequest, *sources: Source, like: Any = None
    ) -> list[ImagesOrEmbeddings]:
        from ferryman.models.maps.predictor import scene_features

        model, found = cast(MapModel, loaded_model(using)), []
        for source in sources:
            scenes = open_scenes(source, using.settings, model=model)
            features = scene_features(model, scenes, using.settings)
            found.append(_as_points(model, scenes, features, source, using))
        return found


def _as_points(
    model: MapModel,
    scenes: Scenes,
    features: "list[SceneFeatures]",
    source: Source,
    using: ModelRequest,
) -> ImagesOrEmbeddings:
    """A source or a reference is its labelled points. Anything else is also sampled at random."""
    from ferryman.models.maps.predictor import PointImages, audit_points, measuring_points

    settings, labels = using.settings, source.labels
    is_source = source.label_use in (LabelUse.REQUIRED, LabelUse.ALL_OR_NONE)
    drawn = audit_points(scenes, features, settings.seed)
    if names_places(labels):
        images = PointImages.of(scenes, features, drawn)
        return open_sources(
            replace(settings, limit=None), replace(source, data=images, split=None, domain=None)
        )[0]
    given = model.points_on(scenes).take(np.zeros(0, int))
    if isinstance(labels, str | os.PathLike):
        given = read_points(labels, scenes, settings.label_column, settings.seed)
    elif is_source:
        given = model.points_on(scenes)
    given = measuring_points(given, features, settings.seed)
    if is_source and len(given) < _FEWEST_LABELS:
        warn(
            f"{scenes.name} has too few labels that measure the map, so it has no accuracy. "
            + _MORE_LABELS
        )
        return PointImages.of(scenes, features, drawn)
    if is_source and not given.representative:
        warn(
            f"The labels of {scenes.name} may not be a random sample of its pixels. If each class "
            "has about as many, their accuracy is below the map's, and a loss shows late."
        )
    is_enough = is_source or (given.representative and given.dense)
    return PointImages.of(scenes, features, given if is_enough else given.joined(drawn))
