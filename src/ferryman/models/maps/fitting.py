"""Fit a map model to labelled points, and measure it on scenes or blocks that are held out."""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.classifiers.pixels import PixelSpace, fit_pixels
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.groups import AUTO, FEWEST_GROUPS, NONE, Grouping
from ferryman.core.warnings import warn
from ferryman.data.groups.rules import stated_rule
from ferryman.data.scenes.masks import MOST_CLASSES
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.features import FeatureExtractor
from ferryman.embedding.scene_windows import PatchGrids, WindowNetwork
from ferryman.models.maps.features import SceneFeatures, projected_grids
from ferryman.models.maps.model import MapModel
from ferryman.models.maps.sampling import features_of, in_few_windows, random_points, sample_of
from ferryman.models.maps.scale import Scale
from ferryman.models.maps.scores import MapScores
from ferryman.models.training_record import NOT_HELD_OUT, TrainingRecord
from ferryman.stats.calibration import fit_inverse_temperature
from ferryman.stats.dependence import renumbered
from ferryman.stats.folds import sample_every_class, stratified_folds
from ferryman.stats.vectors import Affine

_POOL, _POOL_WINDOWS = 6_000, 96
_MOST_DENSE, _DENSE_WINDOWS = 12_000, 256
_BLOCKS, _FEWEST_MEASURED = 4, 20  # Along a scene's longer side, and points.


@dataclass(frozen=True)
class Labelled:
    points: Points
    features: np.ndarray


@dataclass(frozen=True)
class Validated:
    """The held-out `logits` of some `rows`. With too few, there are no `scores`."""

    rows: np.ndarray
    logits: np.ndarray
    scores: MapScores | None
    groups: Grouping


class MapFitter:
    """Learns from the scenes what needs no labels, so that fitting afterwards takes a moment."""

    def __init__(self, scenes: Scenes, embedder: Embedder, zoom: float | None, groups: str) -> None:
        settings, images = embedder.settings, scenes.images
        self._rule = (
            None if groups in (AUTO, NONE) else stated_rule(groups, images.samples, images.name)
        )
        if settings.fast:
            warn("Maps are made in full precision, so --fast is not used.")
        embedder.expect(images)
        self.extractor = FeatureExtractor(embedder.spec, images._composite, device=settings.device)
        network = WindowNetwork(self.extractor, settings.cache)
        self.scenes, self.scale, self._seed = scenes, Scale.of(scenes, zoom), settings.seed
        raw = self._features(PatchGrids(network, lambda patches: patches))
        drawn = random_points(scenes, raw, _POOL, _POOL_WINDOWS, self._seed)
        sample, bands = sample_of(drawn, raw)[0], images._composite.channels
        self.space = PixelSpace.around(sample.patches, network.widths, sample.statistics, bands)
        self.pool = replace(sample, patches=self.space.patches(sample.patches))
        self.unlabelled = features_of(self.pool, self.space)
        self.features = self._features(projected_grids(network, self.space.patches))

    def _features(self, grids: PatchGrids) -> list[SceneFeatures]:
        return [SceneFeatures(grids, scene, self.scale.zoom_for(scene)) for scene in self.scenes]

    def labelled(self, points: Points) -> Labelled:
        if points.dense:
            rng = np.random.default_rng(self._seed)
            points = in_few_windows(points, self.features, _DENSE_WINDOWS, rng)
            kept = points.take(sample_every_class(points.labels, _MOST_DENSE, rng))
            before, after = (np.bincount(each.labels) for each in (points, kept))
            points = replace(kept, weights=kept.weights * (before / after.clip(1))[kept.labels])
        sample = sample_of(points, self.features, "Embedding the labels")[0]
        if (blank := len(points) - len(sample.points)) and not points.dense:
            warn(f"Left out {counted(blank, 'labelled point')} on blank glass or without data.")
        kept = sample.points.labelled()
        if lost := [name for name in points.class_names if name not in kept.class_names]:
            warn(f"No label of {listed(lost)} lies where there is data, so the map lacks it.")
        return Labelled(kept, features_of(sample, self.space))

    def classifier(self, data: Labelled, rows: np.ndarray | slice = slice(None)) -> Affine:
        points, k = data.points, len(data.points.class_names)
        proposed = float(points.proposed[rows].mean())
        return fit_pixels(data.features[rows], points.labels[rows], k, self.unlabelled, proposed)

    def validated(self, data: Labelled) -> Validated:
        points, (groups, by) = data.points, self._groups(data.points)
        rows, logits = [np.zeros(0, int)], [np.zeros((0, len(points.class_names)))]
        rng = np.random.default_rng(self._seed)
        enough = (
            points.weights > 0
        ).sum() >= _FEWEST_MEASURED and groups.max() + 1 >= FEWEST_GROUPS
        for train, held in stratified_folds(points.labels, 5, rng, groups=groups) if enough else ():
            if len(held := held[points.weights[held] > 0]):
                rows.append(held)
                logits.append(self.classifier(data, train)(data.features[held]))
        held, found, scores = np.concatenate(rows), np.concatenate(logits), None
        if len(held) >= _FEWEST_MEASURED:
            mapped = self.classifier(data)(self.unlabelled).argmax(axis=1)
            shares = np.bincount(mapped, minlength=len(points.class_names)) / len(mapped)
            scores = MapScores.of(points.take(held), found.argmax(axis=1), groups[held], shares)
        return Validated(held, found, scores, Grouping(by, int(groups.max()) + 1))

    def _groups(self, points: Points) -> tuple[np.ndarray, str]:
        """The stated groups, else the scenes, and if those are too few, blocks of them."""
        if self._rule:
            codes = self._rule.groups(self.scenes.images.samples).codes
            return renumbered(codes[points.scenes]), self._rule.by
        return spatial_groups(points, self.scenes)

    def model(self, name: str, data: Labelled, validated: Validated) -> MapModel:
        points, classifier = data.points, self.classifier(data)
        held_out = np.full(len(points), NOT_HELD_OUT)
        if validated.scores:
            rows, logits = validated.rows, validated.logits
            possible = np.where(logits > -1e3, logits, -np.inf)
            classifier *= fit_inverse_temperature(
                possible, points.labels[rows], 1.0, points.weights[rows]
            )
            held_out[rows] = logits.argmax(axis=1)
        used, numbers = np.unique(points.scenes, return_inverse=True)
        return MapModel(
            name,
            points.class_names,
            "self-trained",
            self.extractor.meta,
            self.space,
            classifier,
            self.scale,
            [(self.scenes[each].id, *self.scenes[each].size) for each in used],
            replace(points, scenes=numbers),
            record=TrainingRecord.of(data.features, held_out),
        )


def spatial_groups(points: Points, scenes: Scenes) -> tuple[np.ndarray, str]:
    if len(np.unique(points.scenes)) >= FEWEST_GROUPS:
        return renumbered(points.scenes), "scene"
    sides = np.array([max(scene.size) / _BLOCKS for scene in scenes])[points.scenes]
    columns, rows = (points.anchors / sides[:, None]).astype(int).clip(0, _BLOCKS - 1).T
    return renumbered((points.scenes * _BLOCKS + rows) * _BLOCKS + columns), "block"


def check_map_classes(points: Points, source: object) -> None:
    if not 2 <= len(names := points.class_names) <= MOST_CLASSES:
        remedy = "Also label what lies around it." if len(names) < 2 else "Check --label-column."
        raise FerrymanError(
            f"{source} has {counted(len(names), 'class', 'classes')} on these scenes "
            f"({listed(names, 3)}), and a map needs 2 to {MOST_CLASSES}. {remedy}"
        )
