"""What the page can ask for and do when a person clicks on scenes to make a map."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError, counted
from ferryman.data.scenes.point_file import PointFile
from ferryman.data.scenes.points import AT_RANDOM, BY_HAND, PROPOSED, Points
from ferryman.data.scenes.scene import Scenes
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.actions import checked_name
from ferryman.labelling.active.places import Places
from ferryman.labelling.base_api import Reply
from ferryman.labelling.scene_tiles import TILE, SceneTiles
from ferryman.labelling.table_api import Measured, TableApi
from ferryman.models.maps.fitting import Labelled, MapFitter, check_map_classes
from ferryman.models.maps.model import MapModel
from ferryman.models.maps.sampling import features_of, sample_of
from ferryman.models.model import Model
from ferryman.models.stored import save_model
from ferryman.report.colours import class_colours
from ferryman.stats.vectors import Affine, softmax

_SPACING, _MOST_PER_STROKE = 24, 16  # In the network's pixels, and points.
_MOST_SHOWN = 5_000


class MapApi(TableApi[PointFile]):
    """The classifier is fitted within each action. Only its accuracy follows behind."""

    requests = (*TableApi.requests, "answer", "erase", "points")

    def __init__(
        self, scenes: Scenes, labels: Path, out: Path, embedder: Embedder, overwrite: bool
    ) -> None:
        super().__init__(scenes.name, labels, out, "map", overwrite)
        self.scenes, self._embedder = scenes, embedder
        self.file = PointFile(labels, scenes, embedder.settings.label_column)
        self._features: dict[int, np.ndarray | None] = {}  # By a point's key. None has no data.
        self._taught = -1

    def prepare(self, classes: list[str], groups: str, zoom: float | None) -> None:
        with self._showing_progress():
            self.fitter = fitter = MapFitter(self.scenes, self._embedder, zoom, groups)
            self._embed(self.file.points, "Embedding the labels")
        self._pool, self._tiles = fitter.pool.points, SceneTiles(fitter)
        self._features |= dict(zip(self._pool.keys.tolist(), fitter.unlabelled, strict=True))
        self.places = Places(fitter.unlabelled, self._embedder.settings.seed)
        pairs = zip(self._pool.scenes, self._pool.places.astype(int), strict=True)
        self._start([f"{self.scenes[n].id}@{x},{y}" for n, (x, y) in pairs], classes)

    def picture(self, number: int, **query: str) -> tuple[bytes, str]:
        column, row = int(query["x"]), int(query["y"])
        if "level" in query:
            return self._tiles.of_scene(
                number, min(32, int(query["level"])), column, row
            ), "image/jpeg"
        with self.lock:
            data, classifier = self.taught()
            slots = [self.notes.slots[name] for name in data.points.class_names]
        colours = class_colours(max(slots, default=0) + 1)[slots]
        return self._tiles.of_map(number, column, row, classifier, colours), "image/png"

    def points(self, scene: int) -> Reply:
        own = self.file.points.take(self.file.points.scenes == scene)
        pairs = zip(own.places.tolist(), own.labels, strict=True)
        return {
            "points": [[*place, own.class_names[label]] for place, label in pairs][-_MOST_SHOWN:]
        }

    def label(self, scene: int, path: list[list[float]], label: str) -> Reply:
        """A click, or points along a stroke."""
        places = _along(np.array(path, float), _SPACING / self.fitter.features[scene].zoom)
        places = places[((places >= 0) & (places < self.scenes[scene].size)).all(axis=1)]
        drawn = Points.of([scene] * len(places), np.floor(places) + 0.5)
        if not len(places := places[self._embed(drawn)]):
            raise FerrymanError("There is nothing to map at that place, so no label was saved.")
        with self._acting() as step:
            self.file.add(scene, places, name := checked_name(label), BY_HAND)
            step.message = f"Saved {counted(len(places), 'point')} as {name}"
        return {"message": step.message}

    def answer(self, row: int, label: str, blind: bool) -> Reply:
        """Name the class at a place that was proposed."""
        with self._acting() as step:
            scene, place = self._pool.scenes[row], self._pool.places[[row]]
            self.file.add(
                scene, place, name := checked_name(label), AT_RANDOM if blind else PROPOSED
            )
            step.message = f"Saved {self._keys[row]} as {name}"
        return {"message": step.message}

    def skip(self, row: int, blind: bool) -> Reply:
        with self._acting() as step:
            step.message = f"Skipped {self._keys[row]}"
            self.notes.skipped.add(row)
            self.notes.drawn |= {row} if blind else set()
        return {"message": step.message}

    def erase(self, scene: int, place: list[float]) -> Reply:
        with self._acting() as step:
            self.file.remove(scene, np.array(place, float))
            step.message = "Removed a point"
        return {"message": step.message}

    def _embed(self, points: Points, title: str | None = None) -> np.ndarray:
        """Which of the points have data."""
        keys = points.keys.tolist()
        if len(new := points.take(np.array([key not in self._features for key in keys], bool))):
            sample, rows = sample_of(new, self.fitter.features, title)
            found = zip(
                new.keys[rows].tolist(), features_of(sample, self.fitter.space), strict=True
            )
            self._features |= dict.fromkeys(new.keys.tolist()) | dict(found)
        return np.array([self._features[key] is not None for key in keys], bool)

    def taught(self) -> tuple[Labelled, Affine | None]:
        """The points that have data, and their classifier once they are of two classes."""
        with self.lock:
            if self._taught != self.version:
                points = self.file.points.take(self._embed(self.file.points)).labelled()
                data = Labelled(points, np.array([*map(self._features.get, points.keys.tolist())]))
                classifier = self.fitter.classifier(data) if points.class_names[1:] else None
                self._current, self._taught = (data, classifier), self.version
                self._proposals: dict[bool, list[Reply]] = {}
            return self._current

    def _fit(self) -> None:
        data, classifier = self.taught()
        self._validated = found = self.fitter.validated(data) if classifier else None
        self._data, self.measured = data, None
        if found and (scores := found.scores):
            rows: Any = {
                name: [each.value, scores.iou[name]] for name, each in scores.recall.items()
            }
            self.measured = Measured(scores.accuracy, found.groups, ["recall", "IoU"], rows)

    def _counts(self) -> tuple[int, int, int, Mapping[str, int]]:
        points = self.file.points
        counts = dict(zip(points.class_names, np.bincount(points.labels).tolist(), strict=True))
        return len(self.scenes), len(points), int((points.weights > 0).sum()), counts

    def _own_state(self, measuring: bool) -> Reply:
        data, classifier = self.taught()
        due = Places.is_time_to_measure(len(data.points), int((data.points.weights > 0).sum()))
        scenes = [
            {"id": scene.id, "size": scene.size, "map_side": self._tiles.map_side(number)}
            for number, scene in enumerate(self.scenes)
        ]
        return {
            "next": self._proposed(measuring or due),
            "useful": self._proposed(False),
            "scenes": scenes,
            "tile": TILE,
            "can_measure": True,
            "can_save": classifier is not None,
        }

    def _proposed(self, blind: bool) -> list[Reply]:
        """A `blind` place measures the map, which must not sway the person."""
        if blind not in self._proposals:
            (data, classifier), skipped = self._current, sorted(self.notes.skipped)
            free = ~np.isin(self._pool.keys, self.file.points.keys)
            free[skipped] = False
            if blind:
                row = self.places.random(free)
            else:
                chances = softmax(classifier(self.fitter.unlabelled)) if classifier else None
                row = self.places.useful(data.features, data.points.labels, chances, free, skipped)
            self._proposals[blind] = [] if row is None else [self._card(row, blind)]
        return self._proposals[blind]

    def _card(self, row: int, blind: bool) -> Reply:
        scene, place = int(self._pool.scenes[row]), self._pool.places[row].tolist()
        return {"row": row, "id": self._keys[row], "scene": scene, "place": place, "blind": blind}

    def _save(self) -> None:
        with self._refitting:
            data, validated = self._data, self._validated
        check_map_classes(data.points, self._labels)
        assert validated
        model = self.fitter.model(str(self._out), data, validated)
        save_model(model, self._out, self.fitter.extractor.network.as_encoder())

    def _is_current(self, model: Model) -> bool:
        if not isinstance(model, MapModel):
            return False
        saved, own = model.points_on(self.scenes), self.taught()[0].points
        same = np.array_equal(saved.keys, own.keys) and np.array_equal(saved.labels, own.labels)
        return same and model.classes == own.class_names and model.scale == self.fitter.scale


def _along(path: np.ndarray, spacing: float) -> np.ndarray:
    """Evenly spaced points. Closer ones would repeat each other, and outweigh the clicks."""
    distances = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    steps = np.linspace(0, distances[-1], min(_MOST_PER_STROKE, 1 + int(distances[-1] / spacing)))
    return np.column_stack([np.interp(steps, distances, each) for each in path.T])
