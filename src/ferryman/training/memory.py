"""Whether a step fits into a GPU's memory, found out by taking one."""

import copy
import gc
from dataclasses import replace

import numpy as np
import torch

from ferryman.training.batches import Batches, resident_bytes
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.learner import Learner
from ferryman.training.own import Own
from ferryman.training.plan import Plan
from ferryman.training.team import Team

_SPARE_SHARE = 0.15  # For cuDNN's trials, validation and communication.


def step_fits(
    start: Checkpoint, pixels: np.ndarray, device: torch.device, team_size: int, own: Own
) -> bool:
    """Other devices are not tried: they swap, or the process is killed."""
    if device.type != "cuda":
        return True
    try:
        with (
            torch.random.fork_rng(devices=[device]),
            torch.cuda.device(device),
            torch.enable_grad(),
        ):
            _rehearse(start, pixels, device, team_size, copy.deepcopy(own))
    except torch.OutOfMemoryError:
        fits = False
    else:
        fits = True
    gc.collect()
    torch.cuda.empty_cache()
    return fits


def _rehearse(
    start: Checkpoint, pixels: np.ndarray, device: torch.device, team_size: int, own: Own
) -> None:
    plan, alone = Plan.from_dict(start.plan), Team(device)
    n = max(2, plan.batch_size // team_size)
    spare = int(_SPARE_SHARE * torch.cuda.mem_get_info(device)[0])
    held = spare + resident_bytes(pixels, Team(device, size=team_size))
    ballast = torch.empty(held, dtype=torch.uint8, device=device)
    learner = Learner(own.encoder_of(start), own.objective_of(plan), plan.recipe.optimiser, alone)
    shapes = np.full((n, 2), plan.stored_size)
    labels = np.ones((n, plan.recipe.target_width), "f4") if plan.teacher else np.zeros(n, int)
    batches = Batches(pixels[:n], shapes, labels, replace(plan, batch_size=n), alone)
    for step in range(2):  # The optimiser's state is there from the second on.
        learner.step(*batches(step), plan.recipe.optimiser.lr)
    del ballast
