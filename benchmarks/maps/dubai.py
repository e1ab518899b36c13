"""Maps of Dubai from 100 points on the odd scenes of an area, scored on the even ones.

The method was tuned on areas 1 and 3. Areas 4 and 6 only score it. The page's proposals are
answered from the true map, and skipped where that has no class.
"""

import tempfile
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image

import ferryman
from benchmarks import common
from benchmarks.maps import rivals
from ferryman.core.settings import Settings
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.active.places import Places
from ferryman.labelling.map_api import MapApi
from ferryman.labelling.notes import Notes
from ferryman.models.maps.features import SceneFeatures
from ferryman.models.maps.fitting import Labelled

CLICKS, PER_CLASS = 100, 20


class Area:
    def __init__(self, args, number: int, scratch: Path) -> None:
        images = ferryman.load_images(args.data / "scenes/dubai")
        self.train, self.test = (
            Scenes(images.with_ids(f"area{number}_{n}.jpg" for n in range(first, 10, 2)))
            for first in (1, 2)
        )
        self.known, self.truths = (
            [np.array(Image.open(args.data / f"scenes/dubai-truth/{s.id[:-4]}.png")) for s in part]
            for part in (self.train, self.test)
        )
        embedder = Embedder(args.encoder, Settings())
        self.page = MapApi(self.train, scratch / "points.csv", scratch / "m", embedder, False)
        self.page.prepare([], "auto", None)
        self.fitter = self.page.fitter

    @cached_property
    def _regions(self):
        grids, zoom = self.fitter.features[0].grids, self.fitter.scale.zoom
        return [SceneFeatures(grids, s, zoom).region(s.box, self.fitter.space) for s in self.test]

    def scores(self, data: Labelled) -> dict[str, float]:
        classifier, names = self.fitter.classifier(data), np.array(data.points.class_names, int)
        pairs = zip(self._regions, self.test, strict=True)
        maps = [names[each.probabilities(classifier, s.size).argmax(axis=0)] for each, s in pairs]
        return rivals.scores(maps, self.truths)

    def random_points(self, seed: int) -> Labelled:
        places, labels = rivals.random_places(self.known, PER_CLASS, seed)
        return self.fitter.labelled(Points.of(places[:, 0], places[:, 1:] + 0.5, labels.tolist()))

    def proposed_points(self, seed: int, painted: int = 0) -> Labelled:
        """So many of the clicks for each class are `painted` first, at random places."""
        page = self.page
        page.file.restore(b"id,x,y,label,chosen\n")
        page.notes = Notes()
        page.write_labels()
        page.places = Places(self.fitter.unlabelled, seed)
        places, labels = rivals.random_places(self.known, painted, seed)
        for (scene, x, y), label in zip(places.tolist(), labels, strict=True):
            page.label(scene, [[x, y]], str(label))
        return self.answered(CLICKS - len(labels), False)

    def answered(self, count: int, measuring: bool) -> Labelled:
        page = self.page
        for _ in range(count):
            card = page.state(measuring)["next"][0]
            if label := self.known[card["scene"]][int(card["place"][1]), int(card["place"][0])]:
                page.answer(card["row"], str(label), card["blind"])
            else:
                page.skip(card["row"], card["blind"])
        return page.taught()[0]

    def forest(self, data: Labelled, seed: int) -> dict[str, float]:
        train, test = (
            [rivals.local_statistics(s.read(s.box, s.size).pixels) for s in part]
            for part in (self.train, self.test)
        )
        points = data.points
        labels = np.array(points.class_names, int)[points.labels]
        places = np.column_stack([points.scenes, points.places])
        return rivals.scores(rivals.forest_maps(train, places, labels, test, seed), self.truths)


def measure(area: Area, draws: int) -> dict:
    found = defaultdict(list)
    for seed in range(draws):
        random, proposed = area.random_points(seed), area.proposed_points(seed)
        found["forest, random points"].append(area.forest(random, seed)["mean IoU"])
        sets = {"random points": random, "proposed points": proposed}
        sets["and 40 random places"] = area.answered(40, True)
        sets["one painted per class, then proposed"] = area.proposed_points(seed, 1)
        for name, data in sets.items():
            found[f"{name}: classes"].append(len(data.points.class_names))
            scores, stated = area.scores(data), area.fitter.validated(data).scores
            found[name].append(scores["mean IoU"])
            if stated:
                rate, truth = stated.accuracy, scores["accuracy"] / 100
                found[f"{name}: stated − true accuracy"].append(100 * (rate.value - truth))
                found[f"{name}: the interval holds"].append(rate.low <= truth <= rate.high)
    return {name: common.spread(values) for name, values in found.items()}


def parser(description: str | None, areas: list[int]):
    options = common.parser(description)
    options.add_argument("--areas", type=int, nargs="+", default=areas)
    options.add_argument("--draws", type=int, default=3)
    options.add_argument("--encoder", default=common.ENCODERS["dinov2"])
    return options


if __name__ == "__main__":
    args = parser(__doc__, [1, 3, 4, 6]).parse_args()
    for number in args.areas:
        with tempfile.TemporaryDirectory() as scratch:
            figures = measure(Area(args, number, Path(scratch)), args.draws)
        common.publish(args, f"maps-dubai-{number}", figures)
