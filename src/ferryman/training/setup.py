"""Turn the user's options and data into the checkpoint and the pixels that a run starts with."""

import copy
import gc
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import CROP, WHOLE
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.pixels import Pixels, typical_side
from ferryman.data.scenes.windows import Windows
from ferryman.embedding.loading import resolve
from ferryman.embedding.network import NetworkSpec, Role
from ferryman.embedding.provenance import provenance_of
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import describe_backbone
from ferryman.encoders.programs import Program
from ferryman.training.batches import Batches, resident_bytes
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.dataset import TrainingData, fingerprint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.initialisation import CustomParts, as_backbone, first_checkpoint
from ferryman.training.plan import PretrainPlan, Request
from ferryman.training.recipe import PACKAGED, Recipe, user_keys
from ferryman.training.step import Trainer
from ferryman.training.teacher import Teacher, as_targets, load_targets

_DEFAULT_EPOCHS = 200
_DEFAULT_STEPS = {"cpu": (300, 3_000), "mps": (300, 10_000), "cuda": (1_000, 100_000)}
_LARGEST_DEFAULT_SIZE = {"cpu": 64, "mps": 96, "cuda": 224}
_SMALLEST_DEFAULT_SIZE = 16
_PRETRAINED_LR_FACTOR = 0.02
_SPARE_FRACTION = 0.15  # For cuDNN's trials, validation and communication.


@dataclass(frozen=True)
class Start:
    """What the training loop starts from, in a new or a resumed run."""

    checkpoint: Checkpoint
    pixels: Pixels
    held_out: ImageSet | None
    targets: np.ndarray | None  # A teacher's, row for row.


@dataclass
class TrainingSetup:
    """Prepares a run. `init` is the network to start from, and `module` a custom backbone."""

    request: Request
    data: TrainingData
    init: Any
    module: nn.Module | None
    device: torch.device
    n_processes: int
    teacher: Any = None

    @cached_property
    def custom(self) -> CustomParts:
        backbone = None if self.module is None else as_backbone(self.module)
        if self.init is not None and not self._init_spec.text and _is_module(self._initial):
            backbone = self._initial.backbone  # type: ignore[union-attr]
        return CustomParts(backbone, self.request.objective)

    def fresh(self, folder: Path) -> Start:
        """Plan a new run, with defaults that follow the hardware and the data."""
        request, initial, data = self.request, self._initial, self.data
        arch = initial.architecture["name"] if initial else request.arch
        arch = arch or _default_arch(self.device)
        recipe, keeps_statistics = self._recipe(arch)
        if not initial and self.module is None:
            describe_backbone(arch, 32)  # An unknown name is refused before any decoding.
        known = filter(None, map(provenance_of, (self.teacher, self.init)))
        like = max(known, key=lambda each: bool(each.composite), default=None)
        images, held_out = replace(data, like=like).open(recipe)
        teacher = None
        if request.teacher:
            channels = images._composite.channels
            teacher = Teacher(self.teacher, recipe.teacher, request.views, data.settings, channels)
        views = teacher.views if teacher else request.views or "natural"
        whole = initial.preprocessing.is_whole if initial else request.resize != CROP
        side = typical_side(images) or 32
        size = initial.preprocessing.image_size if initial else request.image_size
        size = size or _default_image_size(side, self.device)
        pixels = data.decoded(images, _stored_size(side, size))
        n, classes = len(pixels.images), images.class_names if recipe.needs_labels else None
        if classes and (recipe.method == "supervised" or request.dim is None):
            recipe = replace(recipe, head=replace(recipe.head, dim=len(classes)))
        record = {"name": images.name, "n": n, "fingerprint": fingerprint(pixels, recipe)}
        record |= {"windows": True} if isinstance(images, Windows) else {}

        def start_with(batch: int) -> Checkpoint:
            plan = PretrainPlan(
                arch=arch,
                init=request.init or "random",
                recipe=recipe.for_batch_size(batch),
                views=views,
                image_size=size,
                stored_size=pixels.array.shape[1],
                batch_size=batch,
                steps=_steps_for(request, n // batch, self.device),
                minutes=request.minutes,
                seed=data.settings.seed,
                data=record | {"selection": data.selection(), **images._composite.to_dict()},
                # Weights that barely move could not follow the statistics of other images.
                keeps_statistics=keeps_statistics,
                teacher=teacher.describe(str(request.teacher)) if teacher else None,
                resize=WHOLE if whole else CROP,
            )
            return first_checkpoint(
                plan, pixels.array, copy.deepcopy(initial), self.custom, classes
            )

        batch = wanted = self._batch_size(request.batch_size or recipe.batch_size, n)
        start = start_with(batch)
        while (
            request.batch_size is None
            and batch >= 4 * self.n_processes
            and not step_fits(start, pixels.array, self.device, self.n_processes, self.custom)
        ):
            start = start_with(batch := self._batch_size(batch // 2, n))
        if batch < wanted:
            warn(
                f"A batch of {wanted} images does not fit into the GPU's memory, so the batch size "
                f"is lowered to {batch}."
            )
        targets = None
        if teacher:
            usable = images.with_ids(pixels.images.ids)
            targets = as_targets(teacher.embeddings(usable, folder), recipe.target_width)
            targets = targets.repeat(n // len(usable), axis=0)  # For each group of bands.
        return Start(start, pixels, held_out, targets)

    def resumed(self, start: Checkpoint, folder: Path) -> Start:
        """Continue from a checkpoint, if the options and the images are the same."""
        plan = PretrainPlan.from_dict(start.plan)
        self.custom.check_resumes(start, str(folder))
        plan.check_request(self.request, folder)
        self._check_divisible(plan.batch_size)
        targets = load_targets(plan, folder) if plan.teacher else None
        return Start(start, *self.data.reopened(plan, str(folder)), targets)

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
            raise FerrymanError(
                f"--init {request.init} has the architecture {name}, not {request.arch}. "
                "Leave out --arch."
            )
        if any(isinstance(part, Program) for part in initial.modules()):
            raise FerrymanError(
                f"{request.init} holds an exported graph, which is fixed in evaluation mode and "
                "cannot be trained. In Python, pass the module itself as `init`."
            )
        return initial

    def _recipe(self, arch: str) -> tuple[Recipe, bool]:
        """The recipe, and whether its rate was lowered to protect published weights."""
        request, initial = self.request, self._initial
        recipe = request.recipe_for(arch)
        published = initial is not None and initial.origin.get("method") in (None, "refine")
        if not published or recipe.needs_labels or request.teacher:
            return recipe, False
        # A rate that suits random weights soon undoes what published ones have learnt.
        if lowered := self._leaves_rate_open(arch):
            lr = recipe.optimiser.lr * _PRETRAINED_LR_FACTOR
            recipe = replace(recipe, optimiser=replace(recipe.optimiser, lr=lr))
        warn(
            f"Training all layers of {request.init} without labels can make it worse"
            + lowered * f", so the learning rate is lowered to {recipe.optimiser.lr:.2g}"
            + ". Track its accuracy with --validate, or use `ferryman refine`, which keeps the "
            "network frozen."
        )
        return recipe, lowered

    def _leaves_rate_open(self, arch: str) -> bool:
        spec = self.request.recipe
        if self.request.lr is not None or (isinstance(spec, str) and spec in PACKAGED):
            return False
        return spec is None or "optimiser.lr" not in user_keys(spec, arch)

    def _batch_size(self, wanted: int, n: int) -> int:
        batch = min(wanted, n)
        if self.request.batch_size is None:
            batch = max(self.n_processes, batch - batch % self.n_processes)
        elif batch < wanted:
            warn(f"--batch-size is lowered to {n}, the number of images.")
        self._check_divisible(min(batch, n))
        return batch

    def _check_divisible(self, batch: int) -> None:
        if batch % self.n_processes:
            raise FerrymanError(
                f"A batch of {batch} images cannot be divided equally among {self.n_processes} "
                "processes. Change --batch-size or --devices."
            )


def _default_arch(device: torch.device) -> str:
    return "smallnet" if device.type == "cpu" else "resnet18"


def _default_image_size(side: int, device: torch.device) -> int:
    return max(_SMALLEST_DEFAULT_SIZE, min(side, _LARGEST_DEFAULT_SIZE.get(device.type, 64)))


def _stored_size(side: int, image_size: int) -> int:
    """Keep somewhat more than a view's pixels where the images have them, for sharper crops."""
    return max(min(side, max(64, image_size * 8 // 7)), min(image_size, 32))


def _steps_for(request: Request, steps_per_epoch: int, device: torch.device) -> int | None:
    if request.epochs is not None:
        return request.epochs * steps_per_epoch
    if request.steps is not None or request.minutes is not None:
        return request.steps
    least, most = _DEFAULT_STEPS.get(device.type, _DEFAULT_STEPS["cpu"])
    return min(max(_DEFAULT_EPOCHS * steps_per_epoch, least), most)


def _is_module(encoder: Encoder | None) -> bool:
    return encoder is not None and encoder.architecture["family"] == "module"


def step_fits(
    start: Checkpoint,
    pixels: np.ndarray,
    device: torch.device,
    n_processes: int,
    custom: CustomParts,
) -> bool:
    """Whether a step fits into the GPU's memory, found by taking one.

    Other devices are not tried, because they would swap or the process would be killed.
    """
    if device.type != "cuda":
        return True
    try:
        with (
            torch.random.fork_rng(devices=[device]),
            torch.cuda.device(device),
            torch.enable_grad(),
        ):
            _try_steps(start, pixels, device, n_processes, copy.deepcopy(custom))
    except torch.OutOfMemoryError:
        fits = False
    else:
        fits = True
    gc.collect()
    torch.cuda.empty_cache()
    return fits


def _try_steps(
    start: Checkpoint,
    pixels: np.ndarray,
    device: torch.device,
    n_processes: int,
    custom: CustomParts,
) -> None:
    plan, alone = PretrainPlan.from_dict(start.plan), ProcessGroup(device)
    n = max(2, plan.batch_size // n_processes)
    spare = int(_SPARE_FRACTION * torch.cuda.mem_get_info(device)[0])
    held = spare + resident_bytes(pixels, ProcessGroup(device, size=n_processes))
    reserved = torch.empty(held, dtype=torch.uint8, device=device)
    trainer = Trainer(custom.encoder_of(start), custom.objective_of(plan), plan, alone)
    shapes = np.full((n, 2), plan.stored_size)
    labels = np.ones((n, plan.recipe.target_width), "f4") if plan.teacher else np.zeros(n, int)
    batches = Batches(pixels[:n], shapes, labels, replace(plan, batch_size=n), alone)
    for step in range(2):  # The optimiser's state is there from the second on.
        trainer.step(*batches(step), plan.recipe.optimiser.lr)
    del reserved
