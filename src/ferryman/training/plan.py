"""Everything that decides a run's result, with defaults that follow the hardware and the data."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import CROP
from ferryman.objectives import Objective
from ferryman.training.recipe import Recipe, RecipeSpec, load_recipe, recipe_around
from ferryman.views.settings import ViewSettings, preset

_DEFAULT_EPOCHS = 200
_DEFAULT_STEPS = {"cpu": (300, 3_000), "mps": (300, 10_000), "cuda": (1_000, 100_000)}
_LARGEST_DEFAULT_SIZE = {"cpu": 64, "mps": 96, "cuda": 224}
_SMALLEST_DEFAULT_SIZE, _SMALLEST_SHRUNK_VIEW = 16, 24


@dataclass(frozen=True)
class Request:
    """The options as given. None stands for the default, or for what a resumed run had."""

    method: str | None = None
    matcher: str | None = None
    arch: str | None = None
    init: str | None = None
    epochs: int | None = None
    steps: int | None = None
    minutes: float | None = None
    batch_size: int | None = None
    lr: float | None = None
    image_size: int | None = None
    dim: int | None = None
    views: str | None = None
    recipe: RecipeSpec | None = None
    seed: int | None = None
    objective: Objective | None = None  # The user's own, in place of `method`.
    teacher: str | None = None
    resize: str | None = None

    def __post_init__(self) -> None:
        lengths = [n for n in ("epochs", "steps", "minutes") if getattr(self, n) is not None]
        if len(lengths) > 1:
            raise FerrymanError(f"--{' and --'.join(lengths)} each set the length. Give only one.")

    def recipe_for(self, arch: str) -> Recipe:
        if self.objective is None:
            default = "distillation" if self.teacher and not self.matcher else "dm"
            recipe = load_recipe(self.recipe, self.method, arch, self.matcher, default)
        else:
            recipe = recipe_around(self.objective, self.recipe, arch)
        self._check_teacher(recipe)
        if self.matcher is not None:
            if "matcher" not in recipe.objective:
                raise FerrymanError(f"{recipe.method} has no matcher. Leave out --matcher.")
            recipe = replace(recipe, objective=recipe.objective | {"matcher": self.matcher})
        head = replace(recipe.head, dim=self.dim or recipe.head.dim)
        optimiser = recipe.optimiser
        if self.lr is not None:
            optimiser = replace(optimiser, lr=self.lr, lr_per_256=False)
        if min([head.dim, *head.hidden]) < 1 or recipe.batch_size < 2:
            raise FerrymanError("The recipe needs head widths above 0 and a batch_size above 1.")
        if max(optimiser.warmup_share, optimiser.momentum, *optimiser.betas) >= 1:
            raise FerrymanError("The recipe's warmup_share, momentum and betas must be below 1.")
        if not 0 < recipe.view_scale <= 1:
            raise FerrymanError("The recipe's view_scale must be above 0 and at most 1.")
        recipe = replace(recipe, head=head, optimiser=optimiser)
        if not recipe.is_users_own:
            with torch.random.fork_rng(devices=[]):  # Bad values are refused before any decoding.
                recipe.build_objective()
        preset(self.views or "natural", 32, recipe.views | recipe.second_view)
        return recipe

    def _check_teacher(self, recipe: Recipe) -> None:
        if recipe.needs_teacher and not self.teacher:
            raise FerrymanError(f"{recipe.method} needs an encoder to learn from. Pass --teacher.")
        if recipe.needs_labels and self.teacher:
            raise FerrymanError(
                f"--method {recipe.method} cannot have a --teacher. Learn from the teacher first, "
                "and then from the labels with --init."
            )
        if not (recipe.teacher.views and recipe.teacher.weight):
            raise FerrymanError("The recipe's teacher.views and teacher.weight must be above 0.")


@dataclass(frozen=True)
class Plan:
    arch: str
    init: str
    recipe: Recipe
    views: str
    image_size: int
    stored_size: int
    batch_size: int
    steps: int | None  # None when `minutes` sets the length.
    minutes: float | None
    seed: int
    data: dict[str, Any]  # `n`, `fingerprint`, `name` and the options that made the `selection`
    keeps_statistics: bool = False  # The backbone's batch norms stay as they were published.
    teacher: dict[str, Any] | None = None  # Its `name`, `fingerprint` and own `origin`
    resize: str = CROP  # With WHOLE, views are cut from the squashed image, as it is embedded.

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Plan":
        return replace(cls(**stored), recipe=Recipe.from_dict(stored["recipe"]))

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    @property
    def view_size(self) -> int:
        least = min(self.image_size, _SMALLEST_SHRUNK_VIEW)
        return max(least, round(self.recipe.view_scale * self.image_size))

    def view_settings(self) -> list[ViewSettings]:
        first = self.recipe.views
        both = (first, first | self.recipe.second_view)
        return [preset(self.views, self.image_size, changes) for changes in both]


def default_arch(device: torch.device) -> str:
    return "smallnet" if device.type == "cpu" else "resnet18"


def default_image_size(side: int, device: torch.device) -> int:
    return max(_SMALLEST_DEFAULT_SIZE, min(side, _LARGEST_DEFAULT_SIZE.get(device.type, 64)))


def stored_size(side: int, image_size: int) -> int:
    """Keep somewhat more than a view's pixels where the images have them, for sharper crops."""
    return max(min(side, max(64, image_size * 8 // 7)), min(image_size, 32))


def steps_for(request: Request, steps_an_epoch: int, device: torch.device) -> int | None:
    if request.epochs is not None:
        return request.epochs * steps_an_epoch
    if request.steps is not None or request.minutes is not None:
        return request.steps
    least, most = _DEFAULT_STEPS.get(device.type, _DEFAULT_STEPS["cpu"])
    return min(max(_DEFAULT_EPOCHS * steps_an_epoch, least), most)


def fitted_to_batch(recipe: Recipe, batch_size: int) -> Recipe:
    """The recipe with its rate written out for this batch size."""
    optimiser = recipe.optimiser
    if optimiser.lr_per_256:
        optimiser = replace(optimiser, lr=optimiser.lr * batch_size / 256, lr_per_256=False)
    return replace(recipe, batch_size=batch_size, optimiser=optimiser)
