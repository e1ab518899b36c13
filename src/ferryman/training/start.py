"""The checkpoint at step 0, from which a new run resumes like any other."""

import copy
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import nn

from ferryman.core.preprocessing import Preprocessing
from ferryman.core.samples import sample_rows
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import build_backbone, build_head, describe_backbone, output_width
from ferryman.encoders.smallnet import WhiteningStem
from ferryman.encoders.storage import check_storable, describe, lasting_weights
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.own import Own
from ferryman.training.plan import Plan

_LEAST_DEVIATION = 0.05
_STEM_PIXELS = 2**20


def first_checkpoint(
    plan: Plan,
    pixels: np.ndarray,
    initial: Encoder | None,
    own: Own = Own(),  # noqa: B008
    class_names: list[str] | None = None,
) -> Checkpoint:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(plan.seed)
        encoder = initial or _new_encoder(plan, pixels, own.backbone)
        settings = asdict(plan.recipe.head)
        widths = [encoder._feature_width, *settings.pop("hidden"), settings.pop("dim")]
        # A classifier's scores and a refiner's output are read as they are.
        joined = settings.pop("joined") * (not class_names and encoder.refiner is None)
        head = {"widths": widths, **settings}
        encoder._set_head(build_head(**head), head, joined)
        objective = own.objective_of(plan)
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
    weights = lasting_weights(encoder)
    state = {"encoder": weights, "objective": objective.state_dict(), "optimiser": {}}
    return Checkpoint(stored, describe(encoder), state)


def _new_encoder(plan: Plan, pixels: np.ndarray, module: nn.Module | None) -> Encoder:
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
