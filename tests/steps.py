"""A training step of each packaged recipe, on any device, and ways to compare runs."""

from dataclasses import replace

import numpy as np
import torch

import ferryman
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.plan import PretrainPlan
from ferryman.training.recipe import PACKAGED, load_recipe
from ferryman.training.step import StepRunner, Trainer
from tests.helpers import SMALL_HEAD, metrics_of, pictures, weights_of

RECIPES = [*((name, "resnet34") for name in PACKAGED), ("dm", "convnet"), ("shaped", "convnet")]


def runner_of(run, name, device, arch):
    plan, group = (
        PretrainPlan.from_dict(load_checkpoint(run).plan),
        ProcessGroup(torch.device(device)),
    )
    base = {"objective": {"matcher": "critic"}} if name == "shaped" else {"extends": name}
    recipe = load_recipe(SMALL_HEAD | base, None, arch)
    pixels, labels = pictures()
    if recipe.needs_teacher:
        labels = np.eye(recipe.target_width, dtype=np.float16)[labels]
    torch.manual_seed(0)
    with_recipe = replace(plan, recipe=recipe)
    trainer = Trainer(ferryman.load_encoder(run), recipe.build_objective(), with_recipe, group)
    return StepRunner(trainer, Batches(pixels, np.full((24, 2), 16), labels, plan, group))


def assert_same_update(start, first, second, names=None):
    """Layer by layer, not number by number, since rounding can tip a single ReLU over."""
    start, first, second = map(weights_of, (start, first, second))
    for name in names or start:
        gap, update = (np.linalg.norm(first[name] - other[name]) for other in (second, start))
        assert gap <= 0.05 * update + 1e-6, name


def logged_without_times(run):
    return [
        {key: value for key, value in row.items() if key != "seconds"} for row in metrics_of(run)
    ]
