"""A training step of each packaged recipe, on any device."""

import numpy as np
import torch

import ferryman
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.learner import Learner
from ferryman.training.plan import Plan
from ferryman.training.recipe import PACKAGED, load_recipe
from ferryman.training.stepper import Stepper
from ferryman.training.team import Team
from tests.helpers import SMALL_HEAD, pictures

RECIPES = [*((name, "resnet34") for name in PACKAGED), ("dm", "convnet"), ("shaped", "convnet")]


def stepper_of(run, name, device, arch):
    plan, team = Plan.from_dict(load_checkpoint(run).plan), Team(torch.device(device))
    base = {"objective": {"matcher": "critic"}} if name == "shaped" else {"extends": name}
    recipe = load_recipe(SMALL_HEAD | base, None, arch)
    pixels, labels = pictures()
    if recipe.needs_teacher:
        labels = np.eye(recipe.target_width, dtype=np.float16)[labels]
    torch.manual_seed(0)
    learner = Learner(ferryman.load_encoder(run), recipe.build_objective(), recipe.optimiser, team)
    return Stepper(learner, Batches(pixels, np.full((24, 2), 16), labels, plan, team))
