"""What matching on the features costs a few-label probe on a small, simple set: the demo's."""

import tempfile

import ferryman
from benchmarks import common, race, trials
from ferryman.data.digits import digit_sets
from ferryman.workflows.demo import ON_THE_HEAD

DEMO = {"arch": "convnet", "views": "upright", "steps": 400, "batch_size": 128, "device": "cpu"}


def scores(recipe: dict | str, seed: int) -> dict[str, float]:
    source, held_out, _ = digit_sets(seed)
    with tempfile.TemporaryDirectory() as out:
        ferryman.pretrain(source, out=out, recipe=recipe, seed=seed, quiet=True, **DEMO)
        return trials.scores(out, source, held_out, tuning=False, quiet=True)


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    recipes = {"default": "dm", "on the head": ON_THE_HEAD}
    figures = {name: [scores(recipe, s) for s in race.SEEDS] for name, recipe in recipes.items()}
    common.publish(args, "digits", figures)
