"""`predict` for scenes, with a model for maps or a classifier of tiles."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.scenes.labels import read_points
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.data.sources import LabelUse, Source
from ferryman.embedding.provenance import open_for
from ferryman.models.class_model import ClassModel
from ferryman.models.maps.model import MapModel
from ferryman.models.model import Model
from ferryman.models.prediction_files import AREA_COLUMNS, prediction_rows
from ferryman.models.stored import stored_model
from ferryman.workflows.predict_result import MapPredictResult
from ferryman.workflows.tasks.base import ModelRequest, PredictRequest

if TYPE_CHECKING:
    from ferryman.models.maps.mapping import Mapper


def open_scenes(
    source: Source, settings: Settings, model: Any = None, encoder: Any = None
) -> Scenes:
    """Without their labels, which lie on the scenes and not on whole images."""
    bare = replace(source, labels=None, label_use=LabelUse.UNREAD, needs_images=True)
    (opened,) = open_for(replace(settings, label_column=None), bare, model=model, encoder=encoder)
    images = cast(ImageSet, opened.without_labels())
    return Scenes(images, settings.skip_unreadable)


def loaded_model(using: ModelRequest) -> Model:
    if not (using.model and (model := stored_model(using.model.what))):
        raise FerrymanError(
            f"{using.model and using.model.name} gives each image a class, and has no maps. Leave "
            "out --maps, or pass a model from `fit` or `label`."
        )
    if using.encoder is not None or using.image_size or using.settings.resize:
        raise FerrymanError(
            f"{model.name} maps scenes with its own encoder. Leave out --encoder, --image-size and "
            "--resize."
        )
    if using.settings.fast:
        warn("Maps are made in full precision, so --fast is not used.")
    return model if model.extractor else model._with_encoder_loaded(using.settings.device)


def predict_tiles(using: ModelRequest, request: PredictRequest) -> MapPredictResult:
    from ferryman.models.maps.mapping import TileMapper

    return predict_maps(
        TileMapper(cast(ClassModel, loaded_model(using)), request.zoom), using, request
    )


def predict_maps(
    mapper: "Mapper", using: ModelRequest, request: PredictRequest
) -> MapPredictResult:
    from ferryman.models.maps.mapping import summarised
    from ferryman.models.maps.runs import MapRun
    from ferryman.report.class_maps import ClassMapFolder

    if request.by:
        raise FerrymanError(
            "--by does not apply to maps, whose table has each scene's areas. Leave it out."
        )
    model, settings, source = mapper.model, using.settings, request.source
    scenes = open_scenes(source, settings, model=model)
    points = Points.of([], [])
    if source.labels is not None:
        points = _unseen(
            read_points(source.labels, scenes, settings.label_column, settings.seed), model, scenes
        )
    folder = None
    if request.maps:
        folder = ClassMapFolder(
            request.maps,
            scenes,
            model.classes,
            request.overwrite,
            [source.data, source.labels, model.name],
        )
    with MapRun(mapper, scenes, request.maps) as run:
        tallies = []
        for tally, stored in run.mapped(points):
            tallies.append(tally)
            if folder and stored:
                folder.add(stored, tally)
        areas = [area for tally in tallies for area in tally.areas(model.classes)]
        if folder:
            folder.write_page(model.name)
        if request.out:
            with prediction_rows(request.out, AREA_COLUMNS) as write:
                write(each.row() for each in areas)
    counts, confidence = (
        np.array([getattr(each, key) for each in tallies]) for key in ("pixels", "confidence")
    )
    found = summarised(scenes.images.ids, counts, confidence, model.classes, folder)
    totals = dict(zip(model.classes, counts.sum(axis=0).tolist(), strict=True))
    result = MapPredictResult(
        model.name,
        request.out,
        len(scenes),
        None,
        totals,
        maps=request.maps,
        predictions=found,
        areas=areas,
    )
    if scores := run.scores(points, counts.sum(axis=0)):
        rate = scores.accuracy
        result.accuracy, result.interval, result.n_scored = (
            rate.value,
            {"low": rate.low, "high": rate.high},
            rate.n,
        )
        result.recall, result.iou = scores.recall, scores.iou
    return result


def _unseen(points: Points, model: Model, scenes: Scenes) -> Points:
    """The points that measure, with the model's classes first."""
    if not {*points.class_names} & {*model.classes}:
        warn(f"The labels name none of the classes of {model.name}, so no accuracy is given.")
        return points.take(np.zeros(0, int))
    kept = points.weights > 0
    if isinstance(model, MapModel) and len(fitted := model.points_on(scenes)):
        kept &= ~np.isin(points.keys, fitted.keys)
        warn(
            f"The model was fitted on {len(fitted):,} points of these scenes. The accuracy leaves "
            "those out, but may still be lower on new scenes."
        )
    return points.take(kept).on_classes([*dict.fromkeys([*model.classes, *points.class_names])])
