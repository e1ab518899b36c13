"""Our SimCLR against lightly's transform and loss, with one recipe and one set of first weights."""

import tempfile
from dataclasses import replace

import torch
from torch import nn

import ferryman
from benchmarks import common
from benchmarks.pretraining import objectives, rival_simclr, trials
from ferryman.encoders.encoder import Encoder
from ferryman.training.recipe import load_recipe

RECIPE = {"extends": "simclr", "views": rival_simclr.SAME_VIEWS}
LIGHTLYS_NORMALISATION = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def with_lightly(args, seed: int) -> dict[str, float]:
    unlabelled, bank, held_out = trials.splits(args.data, "cifar10", tuning=True)
    with tempfile.TemporaryDirectory() as out:
        ferryman.pretrain(unlabelled, out=out, recipe=RECIPE, arch="convnet", steps=0, seed=seed)
        start = ferryman.load_encoder(out)
    torch.manual_seed(seed)
    batches = rival_simclr.endless(rival_simclr.Decoded(unlabelled), 256, workers=0)
    recipe = load_recipe(RECIPE, None, "convnet")
    rival_simclr.train(
        nn.Sequential(start.backbone, start.head), batches, recipe, objectives.TUNING_STEPS, "cpu"
    )
    preprocessing = replace(start.preprocessing, **LIGHTLYS_NORMALISATION)
    trained = Encoder(start.backbone, start.width, preprocessing, start.architecture, {})
    return trials.scores(trained, bank, held_out)


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    runs = {
        "ours": [
            trials.trial(
                args, RECIPE, tuning=True, arch="convnet", steps=objectives.TUNING_STEPS, seed=s
            )
            for s in objectives.SEEDS
        ],
        "lightly": [with_lightly(args, seed) for seed in objectives.SEEDS],
    }
    figures = {
        f"{k} {probe}": [run[probe] for run in runs[k]] for k in runs for probe in ("knn", "linear")
    }
    common.publish(args, "simclr-parity", figures)
