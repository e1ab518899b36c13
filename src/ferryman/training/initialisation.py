"""The encoder and the objective that a run starts with, from names or from the user's objects.

A new run is a checkpoint at step 0, so starting and resuming take the same path.
"""

import copy
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.samples import sample_rows
from ferryman.embedding.module_network import FeatureModule
from ferryman.embedding.network import NetworkSpec
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import (
    WhiteningStem,
    build_backbone,
    build_head,
    describe_backbone,
    output_width,
)
from ferryman.encoders.storage import check_storable, describe, from_description, portable_weights
from ferryman.objectives import Objective
from ferryman.objectives.distillation import WithDistillation
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.plan import PretrainPlan

_LEAST_DEVIATION = 0.05
_STEM_PIXELS = 2**20


def named_parts(method: Any, arch: Any, init: Any) -> tuple[dict[str, Any], Any, nn.Module | None]:
    """Separate names from objects. Returns `Request` fields, the initial network and a module."""
    if not isinstance(method, str | Objective | None):
        raise FerrymanError(
            f"The method is a {type(method).__name__}. Pass a name, or an instance of a subclass "
            "of ferryman.objectives.Objective."
        )
    if init == "random" and not isinstance(arch, str | None):
        raise FerrymanError("A module passed as `arch` keeps its weights. Leave out `init`.")
    if not isinstance(arch, str | None) and init is not None:
        raise FerrymanError("`arch` and `init` both specify the network. Pass only one of them.")
    if isinstance(arch, Encoder) or not isinstance(arch, str | nn.Module | None):
        arch, init = None, arch
    module = arch if isinstance(arch, nn.Module) else None
    origin = (
        None
        if init is None and module is None
        else NetworkSpec.of(module if init is None else init)
    )
    fields = {
        "objective" if isinstance(method, Objective) else "method": method,
        "arch": arch if module is None else type(module).__name__,
        "init": origin and (origin.name if origin.text else f"{_name_of(origin)}'s own"),
    }
    return fields, None if init == "random" else init, module


def teacher_name(teacher: Any) -> str | None:
    return None if teacher is None else _name_of(NetworkSpec.of(teacher))


def _name_of(spec: NetworkSpec) -> str:
    return spec.what.name if isinstance(spec.what, Encoder) else spec.name


@dataclass(frozen=True)
class CustomParts:
    """The parts of a run that are the user's Python objects, which no checkpoint can rebuild."""

    backbone: nn.Module | None = None
    objective: Objective | None = None

    def encoder_of(self, start: Checkpoint) -> Encoder:
        weights = start.state["encoder"]
        return from_description(start.encoder, weights, "The checkpoint", self.backbone)

    def objective_of(self, plan: PretrainPlan) -> Objective:
        recipe = plan.recipe
        objective = recipe.build_objective() if self.objective is None else self.objective
        if plan.teacher and not recipe.needs_teacher:
            return WithDistillation(objective, recipe.teacher.weight)
        return objective

    def check_resumes(self, start: Checkpoint, run: str) -> None:
        plan = PretrainPlan.from_dict(start.plan)
        needs_module = start.encoder["architecture"]["family"] == "module"
        if needs_module != (self.backbone is not None):
            remedy = "Pass that module again" if needs_module else "Leave out the module"
            raise FerrymanError(
                f"{run} trains the network {plan.arch}. {remedy}, or start a new run."
            )
        given = None if self.objective is None else type(self.objective).__name__
        if given != (plan.recipe.objective["class"] if plan.recipe.has_custom_objective else None):
            remedy = "that object again" if plan.recipe.has_custom_objective else "its name"
            raise FerrymanError(
                f"{run} uses the method {plan.recipe.method}. Pass {remedy} as the method."
            )
        try:
            if needs_module:
                self.encoder_of(start)
            if self.objective is not None:
                self.objective_of(plan).load_state_dict(start.state["objective"])
        except RuntimeError as error:
            raise FerrymanError(
                f"{run} was started with a module or an objective whose weights do not match. "
                "Pass the same ones, or start a new run."
            ) from error


def as_backbone(module: nn.Module) -> nn.Module:
    """A copy that gives one vector per image, whether the module gives that or a feature map."""
    return FeatureModule(copy.deepcopy(module).cpu().float(), has_head=False, classes=None)


def first_checkpoint(
    plan: PretrainPlan,
    pixels: np.ndarray,
    initial: Encoder | None,
    custom: CustomParts,
    class_names: list[str] | None = None,
) -> Checkpoint:
    """The checkpoint at step 0. `initial` is the encoder to start from, if there is one."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        encoder = initial or _new_encoder(plan, pixels, custom.backbone)
        settings = asdict(plan.recipe.head)
        widths = [encoder._feature_width, *settings.pop("hidden"), settings.pop("dim")]
        # A classifier's scores and a refiner's output are read as they are.
        joined = settings.pop("joined") * (not class_names and encoder.refiner is None)
        head = {"widths": widths, **settings}
        encoder._set_head(build_head(**head), head, joined)
        objective = custom.objective_of(plan)
    encoder.centres = objective.centres()
    encoder.preprocessing = replace(encoder.preprocessing, image_size=plan.image_size)
    # The whole chain stays on record, so that borrowed weights can never pass as random ones.
    lineage = {"init_origin": initial.origin} if initial else {}
    stored = plan.to_dict()
    encoder.origin = {
        "method": plan.recipe.method,
        "init": plan.init,
        **lineage,
        **({"teacher": stored["teacher"]} if plan.teacher else {}),
        **{key: stored[key] for key in ("data", "seed", "views", "recipe")},
    }
    if class_names:
        encoder.origin["class_names"] = class_names
    check_storable(encoder)
    weights = portable_weights(encoder)
    state = {"encoder": weights, "objective": objective.state_dict(), "optimiser": {}}
    return Checkpoint(stored, describe(encoder), state)


def _new_encoder(plan: PretrainPlan, pixels: np.ndarray, module: nn.Module | None) -> Encoder:
    if module is None:
        architecture = describe_backbone(plan.arch, plan.image_size)
        backbone = build_backbone(architecture)
    else:
        architecture, backbone = {"family": "module", "name": plan.arch}, copy.deepcopy(module)
    width = output_width(backbone, plan.arch, plan.image_size)
    stride = max(1, plan.stored_size // 16)
    sample = pixels[:: max(1, len(pixels) // 1024), ::stride, ::stride].reshape(-1, 3) / 255
    mean = tuple(sample.mean(axis=0).round(4).tolist())
    deviation = tuple(sample.std(axis=0).clip(_LEAST_DEVIATION).round(4).tolist())
    preprocessing = Preprocessing(plan.image_size, mean, deviation).with_resize(plan.resize)
    encoder = Encoder(backbone, width, preprocessing, architecture, {})
    if architecture["family"] == "smallnet":
        stem = next(each for each in backbone.modules() if isinstance(each, WhiteningStem))
        stem.fit(encoder._normalised(_sample_for_stem(pixels, plan.image_size)))
    return encoder


def _sample_for_stem(pixels: np.ndarray, size: int) -> torch.Tensor:
    rows = sample_rows(len(pixels), max(16, _STEM_PIXELS // size**2), seed=0)
    images = torch.from_numpy(np.asarray(pixels[rows])).permute(0, 3, 1, 2) / 255
    return nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
