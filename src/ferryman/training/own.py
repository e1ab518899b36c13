"""The parts of a run that are the user's own Python objects, and so not in any checkpoint."""

import copy
from dataclasses import dataclass

from torch import nn

from ferryman.core.errors import FerrymanError
from ferryman.embedding.module_network import Tapped
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import from_description
from ferryman.objectives import Objective
from ferryman.objectives.distillation import WithDistillation
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.plan import Plan


@dataclass(frozen=True)
class Own:
    backbone: nn.Module | None = None
    objective: Objective | None = None

    def encoder_of(self, start: Checkpoint) -> Encoder:
        weights = start.state["encoder"]
        return from_description(start.encoder, weights, "The checkpoint", self.backbone)

    def objective_of(self, plan: Plan) -> Objective:
        recipe = plan.recipe
        objective = recipe.build_objective() if self.objective is None else self.objective
        if plan.teacher and not recipe.needs_teacher:
            return WithDistillation(objective, recipe.teacher.weight)
        return objective

    def check_resumes(self, start: Checkpoint, run: str) -> None:
        plan = Plan.from_dict(start.plan)
        needs_module = start.encoder["architecture"]["family"] == "module"
        if needs_module != (self.backbone is not None):
            remedy = "Pass that module again" if needs_module else "Leave out the module"
            raise FerrymanError(f"{run} trains a {plan.arch}. {remedy}, or start a new run.")
        given = None if self.objective is None else type(self.objective).__name__
        if given != (plan.recipe.objective["class"] if plan.recipe.is_users_own else None):
            remedy = "that object again" if plan.recipe.is_users_own else "its name"
            raise FerrymanError(
                f"{run} trains by {plan.recipe.method}. Pass {remedy} as the method."
            )
        try:
            if needs_module:
                self.encoder_of(start)
            if self.objective is not None:
                self.objective_of(plan).load_state_dict(start.state["objective"])
        except RuntimeError as error:
            raise FerrymanError(
                f"{run} was started with a module or an objective that has other weights. "
                "Pass the same ones, or start a new run."
            ) from error


def as_backbone(module: nn.Module) -> nn.Module:
    """A copy that gives one vector an image, whether the module gives that or a feature map."""
    return Tapped(copy.deepcopy(module).cpu().float(), has_head=False, classes=None)
