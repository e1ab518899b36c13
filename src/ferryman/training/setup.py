"""From a user's options and data to the checkpoint and pixels that a run starts with."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.preprocessing import CROP, WHOLE
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.pixels import Pixels, typical_side
from ferryman.embedding.network import NetworkSpec, Role
from ferryman.embedding.provenance import provenance_of
from ferryman.embedding.resolving import resolve
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import describe_backbone
from ferryman.encoders.programs import Program
from ferryman.training import plan as planning
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.corpus import Corpus, fingerprint
from ferryman.training.differences import differences
from ferryman.training.memory import step_fits
from ferryman.training.own import Own, as_backbone
from ferryman.training.plan import Plan, Request
from ferryman.training.recipe import PACKAGED, own_keys
from ferryman.training.start import first_checkpoint
from ferryman.training.teacher import Teacher, as_targets, load_targets

_GENTLE = 0.02


@dataclass(frozen=True)
class Start:
    checkpoint: Checkpoint
    pixels: Pixels
    held_out: ImageSet | None
    targets: np.ndarray | None  # A teacher's, row for row.


@dataclass
class TrainingSetup:
    """`init` names the network to start from. `module` is a backbone of the user's own."""

    request: Request
    corpus: Corpus
    init: Any
    module: nn.Module | None
    device: torch.device
    team_size: int
    teacher: Any = None

    @cached_property
    def own(self) -> Own:
        backbone = None if self.module is None else as_backbone(self.module)
        if self.init is not None and not self._init_spec.text and _is_module(self._initial):
            backbone = self._initial.backbone  # type: ignore[union-attr]
        return Own(backbone, self.request.objective)

    def fresh(self, folder: Path) -> Start:
        request, initial, corpus = self.request, self._initial, self.corpus
        arch = initial.architecture["name"] if initial else request.arch
        arch = arch or planning.default_arch(self.device)
        recipe = request.recipe_for(arch)
        published = initial is not None and initial.origin.get("method") in (None, "refine")
        unguided = published and not (recipe.needs_labels or request.teacher)
        gentle = unguided and self._leaves_rate_open(arch)
        if gentle:  # A rate that suits random weights soon undoes what published ones had learnt.
            recipe = replace(
                recipe, optimiser=replace(recipe.optimiser, lr=recipe.optimiser.lr * _GENTLE)
            )
        if unguided:
            warn(
                f"Training all of {request.init} can make it worse"
                + gentle * f", so the rate is lowered to {recipe.optimiser.lr:.2g}"
                + ". Follow it with --validate, or use `ferryman refine`, which keeps it frozen."
            )
        if not initial and self.module is None:
            describe_backbone(arch, 32)  # An unknown name is refused before any decoding.
        known = filter(None, map(provenance_of, (self.teacher, self.init)))
        like = max(known, key=lambda each: bool(each.composite), default=None)
        images, held_out = replace(corpus, like=like).open(recipe)
        teacher = None
        if request.teacher:
            channels = images._composite.channels
            teacher = Teacher(
                self.teacher, recipe.teacher, request.views, corpus.settings, channels
            )
        views = teacher.views if teacher else request.views or "natural"
        whole = initial.preprocessing.is_whole if initial else request.resize != CROP
        side = typical_side(images) or 32
        size = initial.preprocessing.image_size if initial else request.image_size
        size = size or planning.default_image_size(side, self.device)
        pixels = corpus.decoded(images, planning.stored_size(side, size))
        n, classes = len(pixels.images), images.class_names if recipe.needs_labels else None
        if classes and (recipe.method == "supervised" or request.dim is None):
            recipe = replace(recipe, head=replace(recipe.head, dim=len(classes)))
        data = {"name": images.name, "n": n, "fingerprint": fingerprint(pixels, recipe)}

        def start_with(batch: int) -> Checkpoint:
            plan = Plan(
                arch=arch,
                init=request.init or "random",
                recipe=planning.fitted_to_batch(recipe, batch),
                views=views,
                image_size=size,
                stored_size=pixels.array.shape[1],
                batch_size=batch,
                steps=planning.steps_for(request, n // batch, self.device),
                minutes=request.minutes,
                seed=corpus.settings.seed,
                data=data | {"selection": corpus.selection(), **images._composite.to_dict()},
                # Weights that barely move could not follow the statistics of other images.
                keeps_statistics=gentle,
                teacher=teacher.describe(str(request.teacher)) if teacher else None,
                resize=WHOLE if whole else CROP,
            )
            return first_checkpoint(plan, pixels.array, copy.deepcopy(initial), self.own, classes)

        batch = wanted = self._batch_size(request.batch_size or recipe.batch_size, n)
        start = start_with(batch)
        while (
            request.batch_size is None
            and batch >= 4 * self.team_size
            and not step_fits(start, pixels.array, self.device, self.team_size, self.own)
        ):
            start = start_with(batch := self._batch_size(batch // 2, n))
        if batch < wanted:
            warn(f"A batch of {wanted} does not fit into the GPU's memory, so {batch} is used.")
        targets = None
        if teacher:
            taught = images.with_ids(pixels.images.ids)
            targets = as_targets(teacher.embeddings(taught, folder), recipe.target_width)
            targets = targets.repeat(n // len(taught), axis=0)  # For each group of bands.
        return Start(start, pixels, held_out, targets)

    def resumed(self, start: Checkpoint, folder: Path) -> Start:
        plan = Plan.from_dict(start.plan)
        self.own.check_resumes(start, str(folder))
        found, defaults = differences(self.request, plan)
        if found:
            raise FerrymanError(
                f"{folder} was started with other settings: {'; '.join(found)}. Repeat the first "
                f"command with --resume, or start a new run from this one with --init {folder}."
            )
        if defaults:
            warn(
                f"{folder} keeps its own {listed(defaults)}, which the recipe would now set "
                "otherwise."
            )
        self._check_divisible(plan.batch_size)
        targets = load_targets(plan, folder) if plan.teacher else None
        return Start(start, *self.corpus.again(plan, str(folder)), targets)

    @property
    def _init_spec(self) -> NetworkSpec:
        request = self.request
        return NetworkSpec.of(
            self.init, image_size=request.image_size, resize=request.resize, channels=3
        )

    @cached_property
    def _initial(self) -> Encoder | None:
        if self.init is None:
            return None
        request, initial = self.request, resolve(self._init_spec, Role.ENCODER).as_encoder()
        name = initial.architecture["name"]
        if request.arch not in (None, name, name.partition(".")[0]):
            raise FerrymanError(f"--init {request.init} is a {name}. Leave out --arch.")
        if any(isinstance(part, Program) for part in initial.modules()):
            raise FerrymanError(
                f"{request.init} holds an exported graph, which is fixed in evaluation mode and "
                "cannot be trained. In Python, pass the module itself as `init`."
            )
        return initial

    def _leaves_rate_open(self, arch: str) -> bool:
        spec = self.request.recipe
        if self.request.lr is not None or (isinstance(spec, str) and spec in PACKAGED):
            return False
        return spec is None or "optimiser.lr" not in own_keys(spec, arch)

    def _batch_size(self, wanted: int, n: int) -> int:
        batch = min(wanted, n)
        if self.request.batch_size is None:
            batch = max(self.team_size, batch - batch % self.team_size)
        elif batch < wanted:
            warn(f"--batch-size is lowered to {n}, the number of images.")
        self._check_divisible(min(batch, n))
        return batch

    def _check_divisible(self, batch: int) -> None:
        if batch % self.team_size:
            raise FerrymanError(
                f"A batch of {batch} cannot be shared equally by {self.team_size} processes. "
                "Change --batch-size or --devices."
            )


def _is_module(encoder: Encoder | None) -> bool:
    return encoder is not None and encoder.architecture["family"] == "module"
