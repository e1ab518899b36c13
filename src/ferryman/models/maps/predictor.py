"""A model for maps as a classifier of points, which is how `audit` and `monitor` see it."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.data.scenes.windows import cut_around
from ferryman.embedding.embedder import Embedder
from ferryman.models.maps.model import MapModel
from ferryman.models.predictor import Predictor

_POINTS, _MOST_LABELLED, _WINDOWS = 500, 2_000, 96
_SHOWN = 64  # The side of the picture around a point, which covers twice that for the network.


@dataclass(frozen=True, eq=False, repr=False)
class PointImages(ImageSet):
    """The pictures around some points. `features` has a `SceneFeatures` for each scene."""

    points: Points = field(kw_only=True)
    features: list[Any] = field(kw_only=True)

    @classmethod
    def of(cls, scenes: Scenes, features: list[Any], points: Points) -> "PointImages":
        points = points.take(np.sort(np.unique(points.keys, return_index=True)[1]))
        sides = [max(1, round(2 * _SHOWN / each.zoom)) for each in features]
        return cls(
            **vars(cut_around(scenes, points, sides, _SHOWN)), points=points, features=features
        )


def scene_features(model: MapModel, scenes: Scenes, settings: Settings) -> list[Any]:
    from ferryman.embedding.scene_windows import WindowNetwork
    from ferryman.models.maps.features import SceneFeatures, projected_grids

    if model.extractor is None:
        raise FerrymanError(f"{model.name} lacks its encoder. Restore the folder, or fit again.")
    grids = projected_grids(WindowNetwork(model.extractor, settings.cache), model.space.patches)
    return [SceneFeatures(grids, scene, model.scale.zoom_for(scene)) for scene in scenes]


def audit_points(scenes: Scenes, features: list[Any], seed: int) -> Points:
    from ferryman.models.maps.sampling import random_points

    return random_points(scenes, features, _POINTS, _WINDOWS, seed)


def measuring_points(points: Points, features: list[Any], seed: int) -> Points:
    """Those that measure. Labelled areas give a sample in which every pixel counts alike."""
    from ferryman.models.maps.sampling import in_few_windows

    points, rng = points.take(points.weights > 0), np.random.default_rng(seed)
    if not (points.dense and len(points)):
        return points
    points = in_few_windows(points, features, _WINDOWS, rng)
    chances = points.weights / points.weights.max()
    return points.take(rng.random(len(points)) < chances * min(1, _MOST_LABELLED / chances.sum()))


class MapPredictor(Predictor):
    def __init__(self, model: MapModel, settings: Settings) -> None:
        super().__init__(Embedder(None, replace(settings, fast=False)), model.name)
        self.model, self.record = model, model.record

    def scored(self, *opened: ImagesOrEmbeddings) -> list[Embeddings]:
        from ferryman.models.maps.sampling import features_of, sample_of

        model, scored = self.model, []
        for images in opened:
            assert isinstance(images, PointImages)
            points = images.points if images._rows is None else images.points.take(images._rows)
            sample, rows = sample_of(points, images.features)
            vectors = features_of(sample, model.space)
            data = from_arrays({"embeddings": vectors, "meta": model.meta}, images.name)
            data = replace(data, samples=images.samples.take(rows))
            scored.append(data.with_logits(model.classifier(vectors), model.classes))
        return scored

    def image_size(self, scored: Embeddings) -> None:
        return None
