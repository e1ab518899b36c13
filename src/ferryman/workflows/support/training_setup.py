"""From a user's options and data to the checkpoint and pixels that a run starts with."""

import copy
import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import UNLABELLED, present_classes, relabel
from ferryman.core.sampling import sample_rows
from ferryman.data.images import ImageSet, concatenate
from ferryman.data.pixels import Pixels, load_pixels, typical_side
from ferryman.data.resizing import WholeImage
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import describe_backbone
from ferryman.encoders.storage import open_encoder
from ferryman.training import plan as planning
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.differences import differences
from ferryman.training.memory import step_fits
from ferryman.training.plan import Plan, Request
from ferryman.training.recipe import Recipe
from ferryman.training.start import first_checkpoint
from ferryman.workflows.support.inputs import Input


@dataclass
class TrainingSetup:
    request: Request
    sources: list[Input]
    limit: int | None
    skip_unreadable: bool
    device: torch.device
    team_size: int
    warnings: list[str] = field(default_factory=list)

    def fresh(self) -> tuple[Checkpoint, Pixels]:
        request = self.request
        initial = self._initial_encoder()
        arch = initial.architecture["name"] if initial else request.arch
        arch = arch or planning.default_arch(self.device)
        recipe = request.recipe_for(arch)
        if not initial:
            describe_backbone(arch, 32)  # An unknown name is refused before any decoding.
        images = self._images(recipe)
        side = typical_side(images) or 32
        size = initial.preprocessing.image_size if initial else request.image_size
        size = size or planning.default_image_size(side, self.device)
        pixels = self._decoded(images, planning.stored_size(side, size))
        n = len(pixels.images)
        if recipe.objective_class.needs_labels:
            recipe = replace(recipe, head=replace(recipe.head, dim=len(images.class_names)))

        def start_with(batch: int) -> Checkpoint:
            plan = Plan(
                arch=arch,
                init=request.init or "random",
                recipe=planning.fitted_to_batch(recipe, batch),
                views=request.views or "natural",
                image_size=size,
                stored_size=pixels.array.shape[1],
                batch_size=batch,
                steps=planning.steps_for(request, n // batch, self.device),
                minutes=request.minutes,
                seed=request.seed,
                data={"name": images.name, "n": n, "fingerprint": _fingerprint(pixels, recipe)},
            )
            return first_checkpoint(plan, pixels.array, copy.deepcopy(initial))

        batch = wanted = self._batch_size(request.batch_size or recipe.batch_size, n)
        start = start_with(batch)
        while (
            request.batch_size is None
            and batch >= 4 * self.team_size
            and not step_fits(start, pixels.array, self.device, self.team_size)
        ):
            start = start_with(batch := self._batch_size(batch // 2, n))
        if batch < wanted:
            self.warnings.append(
                f"A batch of {wanted} does not fit into the GPU's memory, so {batch} is used."
            )
        return start, pixels

    def resumed(self, start: Checkpoint, folder: Path) -> tuple[Checkpoint, Pixels]:
        plan = Plan.from_dict(start.plan)
        found, defaults = differences(self.request, plan)
        if found:
            raise FerrymanError(
                f"{folder} was started with other settings: {'; '.join(found)}. Repeat the first "
                f"command with --resume, or start a new run from this one with --init {folder}."
            )
        if defaults:
            self.warnings.append(
                f"{folder} keeps its own {listed(defaults)}, which the recipe would now set "
                "otherwise."
            )
        self._check_divisible(plan.batch_size)
        return start, self.pixels_of(plan, str(folder))

    def pixels_of(self, plan: Plan, owner: str) -> Pixels:
        pixels = self._decoded(self._images(plan.recipe), plan.stored_size)
        if _fingerprint(pixels, plan.recipe) != plan.data["fingerprint"]:
            raise FerrymanError(
                f"The data differs: {owner} was started on {plan.data['n']:,} images of "
                f"{plan.data['name']}, and the {len(pixels.images):,} of {pixels.images.name} are "
                "not the same. Pass the same DATA and options, or start a new run."
            )
        return pixels

    def _initial_encoder(self) -> Encoder | None:
        request = self.request
        if request.init in (None, "random"):
            return None
        initial = open_encoder(request.init, request.image_size)
        name = initial.architecture["name"]
        if request.arch not in (None, name, name.partition(".")[0]):
            raise FerrymanError(f"--init {request.init} is a {name}. Leave out --arch.")
        return initial

    def _images(self, recipe: Recipe) -> ImageSet:
        sets = [source.open_images(self.warnings) for source in self.sources]
        images = concatenate(sets, " + ".join(source.name for source in self.sources))
        if recipe.objective_class.needs_labels:
            images = self._labelled(images, recipe.method)
        if self.limit is not None:
            images = images.take(sample_rows(len(images), self.limit, self.request.seed))
        return images

    def _labelled(self, images: ImageSet, method: str) -> ImageSet:
        classes = present_classes(images.labels, images.class_names)
        if len(classes) < 2:
            raise FerrymanError(
                f"--method {method} needs labels of two or more classes, and {images.name} has "
                f"{len(classes)}. Pass --labels, or choose a method that needs none."
            )
        rows = np.flatnonzero(images.labels != UNLABELLED)
        if len(rows) < len(images):
            self.warnings.append(
                f"{len(images) - len(rows):,} images have no label and are unused."
            )
        labels = relabel(images.labels, images.class_names, classes)
        return images.with_labels(labels, classes).take(rows)

    def _decoded(self, images: ImageSet, size: int) -> Pixels:
        shared = self.team_size > 1
        pixels = load_pixels(images, WholeImage(size), self.skip_unreadable, on_disk=shared)
        self.warnings += pixels.images.warnings
        if len(pixels.images) < 2:
            raise FerrymanError(f"{images.name} has one usable image. Pretraining needs many.")
        return pixels

    def _batch_size(self, wanted: int, n: int) -> int:
        batch = min(wanted, n)
        if self.request.batch_size is None:
            batch = max(self.team_size, batch - batch % self.team_size)
        elif batch < wanted:
            self.warnings.append(f"--batch-size is lowered to {n}, the number of images.")
        self._check_divisible(min(batch, n))
        return batch

    def _check_divisible(self, batch: int) -> None:
        if batch % self.team_size:
            raise FerrymanError(
                f"A batch of {batch} cannot be shared equally by {self.team_size} processes. "
                "Change --batch-size or --devices."
            )


def _fingerprint(pixels: Pixels, recipe: Recipe) -> str:
    if not recipe.objective_class.needs_labels:
        return pixels.fingerprint
    content = pixels.fingerprint.encode() + pixels.images.labels.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
