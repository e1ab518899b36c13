"""What each part of the maps' method adds to the mean IoU, on the areas that it was tuned on."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from benchmarks import common
from benchmarks.maps.dubai import Area, parser
from ferryman.classifiers import pixels
from ferryman.labelling.active import places
from ferryman.models.maps import features

FEATURES = {
    "as released": {},
    "last layer only": {(pixels, "_LEVEL_WEIGHTS"): (1e-6, 1e-6, 3.5)},
    "no colour": {(pixels, "_COLOUR_WEIGHT"): 1e-6},
    "no smoothing": {(features, "_EDGE"): 1e-4},
    "no self-training": {(pixels, "_ROUNDS"): 0},
    "equal priors": {(pixels, "_LEAST_SHARE"): 1.0},
}
PROPOSALS = {
    "as released": {},
    "whatever the classes": {(places, "_EXPLORING"): 1_000},
    "at random": {(places, "_FIRST_RANDOM"): 0, (places, "_RANDOM_EVERY"): 0},
}


def mean_iou(args, number: int, changes: dict, points) -> dict:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        for (module, name), value in changes.items():
            stack.enter_context(mock.patch.object(module, name, value))
        area = Area(args, number, Path(scratch))
        return common.spread(area.scores(points(area, n))["mean IoU"] for n in range(args.draws))


if __name__ == "__main__":
    args = parser(__doc__, [1, 3]).parse_args()
    for number in args.areas:
        for points, variants in ((Area.random_points, FEATURES), (Area.proposed_points, PROPOSALS)):
            figures = {
                name: mean_iou(args, number, each, points) for name, each in variants.items()
            }
            common.publish(args, f"maps-tuning-{number}-{points.__name__}", figures)
