"""A run's plan: the options that decide its result, which its folder keeps for resuming.

`pretrain` keeps its plan in each checkpoint, and `refine` in refinement.json. Both resume by one
rule: an option that is left out comes from the plan, and one that differs from it is refused.
"""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import torch

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.options import flag_of
from ferryman.core.preprocessing import CROP
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.objectives import Objective
from ferryman.objectives.critic import CriticMatcher
from ferryman.training.recipe import (
    Recipe,
    RecipeSpec,
    dotted,
    load_recipe,
    recipe_for_objective,
    user_keys,
)
from ferryman.views.settings import ViewSettings, preset

CUSTOM_ENCODER = "(an object)"  # Stored in place of the name of an encoder passed in Python.
_SMALLEST_SHRUNK_VIEW = 24
# These tell the packaged recipes apart, and no release changes them.
_DEFINING_KEYS = {"method", "objective.class", "objective.matcher"}
_Options = TypeVar("_Options", bound=Any)


@dataclass(frozen=True)
class ResumablePlan:
    """How a plan is stored, and how it is compared with the options of a resuming command."""

    _NEW_RUN: ClassVar[str] = "start again with --overwrite"

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        given: dict[str, Any] = {"resize": CROP, **stored}  # The crop came before --resize did.
        return cls(**given)

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def fixed_options(self) -> dict[str, Any]:
        """The options that resuming cannot change. None is one that must stay unset."""
        raise NotImplementedError

    def check_options(self, given: Mapping[str, Any], run: Path) -> None:
        """Refuse options that contradict the plan. None in `given` is an option left out."""
        changes = [
            (flag_of(name), before, given[name])
            for name, before in self.fixed_options().items()
            if given[name] not in (None, before)
        ]
        self._refuse(changes, run)

    def _refuse(self, changes: list[tuple[str, Any, Any]], run: Path) -> None:
        if not changes:
            return
        found = (
            f"{name} was {'not given' if before is None else before} and is now "
            f"{'not given' if now is None else now}"
            for name, before, now in changes
        )
        raise FerrymanError(
            f"{run} was started with different options: {'; '.join(found)}. Repeat the original "
            f"command with --resume, or {self._NEW_RUN.format(run=run)}."
        )


def with_stored(options: _Options, stored: Mapping[str, Any], names: Iterable[str]) -> _Options:
    """A copy of a dataclass in which the named options, if left out, have their stored values."""
    given = {name: getattr(options, name) for name in names if name in stored}
    omitted = (name for name, value in given.items() if value is None or value is False)
    return replace(options, **{name: stored[name] for name in omitted})


def path_text(given: Any) -> str | None:
    """A name or a path as a plan stores it. Any other object gives None."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


@dataclass(frozen=True)
class Request:
    """The options of `pretrain` as given. None is the default, or a resumed run's value."""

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
            raise FerrymanError(
                f"--{' and --'.join(lengths)} each set the length of the run. Pass only one."
            )

    def recipe_for(self, arch: str) -> Recipe:
        if self.objective is None:
            default = "distillation" if self.teacher and not self.matcher else "dm"
            recipe = load_recipe(self.recipe, self.method, arch, self.matcher, default)
        else:
            recipe = recipe_for_objective(self.objective, self.recipe, arch)
        self._check_teacher(recipe)
        if self.matcher is not None:
            if "matcher" not in recipe.objective:
                raise FerrymanError(
                    f"The method {recipe.method} has no matcher. Leave out --matcher."
                )
            recipe = replace(recipe, objective=recipe.objective | {"matcher": self.matcher})
        head = replace(recipe.head, dim=self.dim or recipe.head.dim)
        optimiser = recipe.optimiser
        if self.lr is not None:
            optimiser = replace(optimiser, lr=self.lr, lr_per_256=False)
        if min([head.dim, *head.hidden]) < 1 or recipe.batch_size < 2:
            raise FerrymanError(
                "The recipe's head.dim and head.hidden must be above 0, and its batch_size above 1."
            )
        if max(optimiser.warmup_share, optimiser.momentum, *optimiser.betas) >= 1:
            raise FerrymanError(
                "The recipe's optimiser.warmup_share, optimiser.momentum and optimiser.betas "
                "must be below 1."
            )
        if not 0 < recipe.view_scale <= 1:
            raise FerrymanError("The recipe's view_scale must be above 0 and at most 1.")
        recipe = replace(recipe, head=head, optimiser=optimiser)
        with torch.random.fork_rng(devices=[]):  # Bad values are refused before any decoding.
            _check_views_per_image(recipe, self.objective or recipe.build_objective())
        preset(self.views or "natural", 32, recipe.views | recipe.second_view)
        return recipe

    def _check_teacher(self, recipe: Recipe) -> None:
        if recipe.needs_teacher and not self.teacher:
            raise FerrymanError(
                f"The method {recipe.method} needs an encoder to learn from. Pass --teacher."
            )
        if recipe.needs_labels and self.teacher:
            raise FerrymanError(
                f"--method {recipe.method} cannot have a --teacher. Train with the teacher first, "
                "and then train on the labels in a second run, with --init."
            )
        if not (recipe.teacher.views and recipe.teacher.weight):
            raise FerrymanError("The recipe's teacher.views and teacher.weight must be above 0.")


def _check_views_per_image(recipe: Recipe, objective: Objective) -> None:
    if recipe.views_per_image < 2:
        raise FerrymanError("The recipe's views_per_image must be at least 2.")
    has_critic = any(isinstance(part, CriticMatcher) for part in objective.modules())
    if has_critic and recipe.views_per_image > 2:
        raise FerrymanError(
            "A critic takes exactly two views of each image. Set the recipe's views_per_image "
            "to 2, or use the matcher 'transport'."
        )


@dataclass(frozen=True)
class PretrainPlan(ResumablePlan):
    """The plan of a `pretrain` run, with every default resolved."""

    _NEW_RUN = "start a new run from its encoder with --init {run} and another --out"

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
    teacher: dict[str, Any] | None = None  # Its `name`, `fingerprint` and `origin`
    resize: str = CROP  # With WHOLE, views are cut from the squashed image, as it is embedded.

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return super().from_dict({**stored, "recipe": Recipe.from_dict(stored["recipe"])})

    @property
    def teacher_name(self) -> str | None:
        return self.teacher["name"] if self.teacher else None

    @property
    def view_size(self) -> int:
        least = min(self.image_size, _SMALLEST_SHRUNK_VIEW)
        return max(least, round(self.recipe.view_scale * self.image_size))

    @property
    def views_per_step(self) -> int:
        return self.recipe.views_per_image * self.batch_size

    def view_settings(self) -> list[ViewSettings]:
        first = self.recipe.views
        in_turn = islice(
            cycle([first, first | self.recipe.second_view]), self.recipe.views_per_image
        )
        return [preset(self.views, self.image_size, changes) for changes in in_turn]

    def fixed_options(self) -> dict[str, Any]:
        names = "arch", "init", "steps", "minutes", "image_size", "views", "resize", "seed"
        return {name: getattr(self, name) for name in names} | {
            "teacher": self.teacher_name,
            "batch_size": self.batch_size,
            "method": self.recipe.method,
            "lr": self.recipe.optimiser.lr,
            "dim": self.recipe.head.dim,
            "matcher": self.recipe.objective.get("matcher"),
            "epochs": self.steps and self.steps / (self.data["n"] // self.batch_size),
        }

    def check_request(self, request: Request, run: Path) -> None:
        """Refuse a request that contradicts the plan, in its options or in its recipe."""
        given = dict(vars(request))
        if self.init != "random" and request.arch == self.arch.partition(".")[0]:
            given["arch"] = self.arch  # The stored name has the tag of its weights after a dot.
        if request.batch_size is not None:
            given["batch_size"] = min(request.batch_size, self.data["n"])
        self.check_options(given, run)
        if request.recipe is None:
            return
        asked = replace(request, teacher=self.teacher_name).recipe_for(self.arch)
        if asked.needs_labels:
            asked = replace(asked, head=replace(asked.head, dim=self.recipe.head.dim))
        other = replace(self, recipe=asked.for_batch_size(self.batch_size))
        before, now = (dotted(plan.to_dict()["recipe"]) for plan in (self, other))
        changed = sorted(k for k in before.keys() | now.keys() if before.get(k) != now.get(k))
        chosen = user_keys(request.recipe, self.arch) | _DEFINING_KEYS
        self._refuse(
            [(f"the recipe's {k}", before.get(k), now.get(k)) for k in changed if k in chosen], run
        )
        if changed:  # Packaged recipes improve between releases, and that must not strand a run.
            warn(
                f"{run} keeps its own values of {listed(changed)}. The recipe's defaults have "
                "changed since the run was started."
            )


@dataclass(frozen=True)
class RefinePlan(ResumablePlan):
    """The options of a `refine` run, where None is the default. It holds no objects."""

    encoder: str | None = None
    views: str | None = None
    image_size: int | None = None
    minutes: float | None = None
    method: str | None = None
    matcher: str | None = None
    dim: int | None = None
    labels: str | None = None
    split: str | None = None
    domain: str | None = None
    label_column: str | None = None
    limit: int | None = None
    seed: int | None = None
    skip_unreadable: bool | None = None
    bands: list[int] | None = None
    range: list[float] | None = None
    resize: str | None = None
    groups: str | None = None
    windows: bool | None = None  # Whether the images are scenes, which are cut.

    def __post_init__(self) -> None:
        if self.method == "whitening" and (self.matcher or self.dim):
            raise FerrymanError("--method whitening trains no head. Leave out --matcher and --dim.")

    def fixed_options(self) -> dict[str, Any]:
        """The time limit may change, and so may an option that was left at its default."""
        return {k: v for k, v in self.to_dict().items() if v is not None and k != "minutes"}

    def resumed_with(self, given: Self, run: Path) -> Self:
        """The plan with which the run continues."""
        self.check_options(given.to_dict(), run)
        return with_stored(given, self.to_dict(), (field.name for field in fields(self)))

    def applied_to(self, settings: Settings) -> Settings:
        return replace(
            settings,
            label_column=self.label_column,
            limit=self.limit,
            seed=self.seed or 0,
            skip_unreadable=bool(self.skip_unreadable),
            bands=self.bands,
            range=self.range or settings.range,
            resize=self.resize,
        )
