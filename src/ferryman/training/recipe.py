"""A method's objective, head, optimiser and views, as data."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ferryman import objectives
from ferryman.core.errors import FerrymanError, listed, require_choice
from ferryman.training.schema import keys_of, problems
from ferryman.views.settings import ViewSettings

# The name of a packaged recipe, a TOML file, or the contents of one.
RecipeSpec: TypeAlias = str | os.PathLike[str] | Mapping[str, Any]
PACKAGED = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}
_TARGET_WIDTH = 256
_BUILDS_ON = {"smallnet": "convnet"}  # Its table in a recipe is laid over the other's.


@dataclass(frozen=True)
class Head:
    hidden: list[int] = field(default_factory=list)
    dim: int = 128
    hidden_norm: bool = True
    output_norm: bool = True
    joined: float = 0.0  # Its weight in the embedding, beside features that count as 1.


@dataclass(frozen=True)
class Optimiser:
    name: Literal["adamw", "adam", "sgd", "lars", "muon"] = "adamw"
    lr: float = 0.001
    lr_per_256: bool = False  # Multiply the rate by batch size / 256.
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.99)
    momentum: float = 0.9
    trust: float = 0.02
    warmup_share: float = 0.1
    decay: Literal["cosine", "linear", "none"] = "cosine"


@dataclass(frozen=True)
class Teaching:
    views: int = 3  # How many the teacher sees of each image, the plain one among them.
    image_size: int | None = None  # By default the teacher's own.
    weight: float = 32.0  # On its similarities, beside a method's own loss.


@dataclass(frozen=True)
class Recipe:
    method: str
    batch_size: int
    objective: dict[str, Any]  # `class` names it, and the rest are its arguments.
    head: Head
    optimiser: Optimiser
    views: dict[str, Any]  # Changes to the default views.
    second_view: dict[str, Any]
    view_scale: float = 1.0  # A view's side, as a share of the image size.
    teacher: Teaching = Teaching()

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> "Recipe":
        return cls(
            table["method"],
            table["batch_size"],
            table["objective"],
            Head(**table.get("head", {})),
            Optimiser(**table.get("optimiser", {})),
            table.get("views", {}),
            table.get("second_view", {}),
            table.get("view_scale", 1.0),
            Teaching(**table.get("teacher", {})),
        )

    @property
    def is_users_own(self) -> bool:
        """Whether the objective is an object that the user passed, which cannot be rebuilt."""
        return bool(self.objective.get("own"))

    @property
    def needs_labels(self) -> bool:
        if self.is_users_own:
            return self.objective["needs_labels"]
        return self._objective_class.needs_labels

    @property
    def needs_teacher(self) -> bool:
        return self.objective["class"] == objectives.Distillation.__name__

    @property
    def target_width(self) -> int:
        """How many of a teacher's principal components are kept."""
        return self.head.dim if self.needs_teacher else _TARGET_WIDTH

    @property
    def _objective_class(self) -> type[objectives.Objective]:
        return getattr(objectives, self.objective["class"])

    def build_objective(self) -> objectives.Objective:
        arguments = {key: value for key, value in self.objective.items() if key != "class"}
        if "dim" in keys_of(self._objective_class):
            arguments["dim"] = self.head.dim
        return self._objective_class(**arguments)


def load_recipe(
    spec: RecipeSpec | None,
    method: str | None,
    arch: str,
    matcher: str | None = None,
    default: str = "dm",
) -> Recipe:
    """A packaged recipe, with a user's keys laid over it if `spec` is a file or a mapping."""
    methods = [name for name, path in PACKAGED.items() if _read(path)["method"] == name]
    if method is not None:
        require_choice("--method", method, methods)
    name = "The recipe" if isinstance(spec, Mapping) else f"The recipe {spec}"
    own = _own_table(spec)
    base = spec if isinstance(spec, str) and spec in PACKAGED else method or default
    base = str(own.pop("extends", own.get("method", base)))
    require_choice(f"{name}: method", base, PACKAGED)
    table = _for_arch(_read(PACKAGED[base]), arch)
    if found := _problems(own, table["objective"]["class"]):
        raise FerrymanError(f"{name}: {'; '.join(found)}. Correct it.")
    for asked in (method, own.get("method")):
        if asked not in (None, table["method"]):
            raise FerrymanError(f"{name} is for {table['method']}, not {asked}. Drop one of them.")
    own = _for_arch(own, arch)
    settings = own.get("objective", {})
    if {"parts", "part_weights"} & settings.keys():  # They may need the wider head.
        table["head"]["dim"] = _read(PACKAGED[base])["head"]["dim"]
    matcher = matcher or settings.get("matcher") or table["objective"].get("matcher")
    table, own = (_merged(each, each.get("matcher", {}).get(matcher, {})) for each in (table, own))
    return Recipe.from_dict(_merged(table, own))


def recipe_around(objective: objectives.Objective, spec: RecipeSpec | None, arch: str) -> Recipe:
    """The head, optimiser and views of the packaged method nearest to a user's objective."""
    kinds = {_read(path)["objective"]["class"]: _read(path)["method"] for path in PACKAGED.values()}
    name = type(objective).__name__
    nearest = next(
        (kinds[c.__name__] for c in type(objective).__mro__ if c.__name__ in kinds), None
    )
    own = _own_table(spec)
    if any(key.startswith("objective.") for key in dotted(_for_arch(own, arch))):
        raise FerrymanError(f"The {name} has its own settings. Drop [objective] from the recipe.")
    names_base = spec in PACKAGED if isinstance(spec, str) else False
    usual = nearest or ("supervised" if objective.needs_labels else "dm")
    method = None if names_base or {"method", "extends"} & {*own} else usual
    recipe = load_recipe(spec, method, arch)
    if arch in _BUILDS_ON:  # A narrow head within the embedding suits only the packaged settings.
        head = asdict(load_recipe(spec, method, _BUILDS_ON[arch]).head)
        recipe = replace(recipe, head=Head(**head | _for_arch(own, arch).get("head", {})))
    centres = objective.centres()
    return replace(
        recipe,
        method=kinds.get(name, name),
        objective={"class": name, "own": True, "needs_labels": objective.needs_labels},
        head=recipe.head if centres is None else replace(recipe.head, dim=centres.shape[1]),
    )


def own_keys(spec: RecipeSpec, arch: str) -> set[str]:
    """What a user's recipe sets itself, as in `optimiser.lr`."""
    return set(dotted(_for_arch(_own_table(spec), arch)))


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for section, value in table.items():
        inner = value if isinstance(value, dict) else {"": value}
        flat |= {f"{section}.{key}".rstrip("."): item for key, item in inner.items()}
    return flat


def _own_table(spec: RecipeSpec | None) -> dict[str, Any]:
    if spec is None or (isinstance(spec, str) and spec in PACKAGED):
        return {}
    return dict(spec) if isinstance(spec, Mapping) else _read(Path(spec))


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FerrymanError(
            f"--recipe {path} cannot be read: {error.strerror}. "
            f"Give a TOML file, or one of {listed(PACKAGED, 20)}."
        ) from error
    except ValueError as error:
        raise FerrymanError(f"The recipe {path} is not valid TOML: {error}. Correct it.") from error


def _problems(table: Mapping[str, Any], objective: str, prefix: str = "") -> list[str]:
    arguments = keys_of(getattr(objectives, objective))
    arguments.pop("dim", None)
    sections = {
        "objective": arguments,
        "head": keys_of(Head),
        "optimiser": keys_of(Optimiser),
        "views": keys_of(ViewSettings),
        "second_view": keys_of(ViewSettings),
        "teacher": keys_of(Teaching),
    }
    outer = {} if prefix else {"method": str, "extends": str, "arch": dict, "matcher": dict}
    plain = {"batch_size": int, "view_scale": float}
    found = problems(table, {**plain, **outer, **dict.fromkeys(sections, dict)}, prefix)
    for section, keys in sections.items():
        if isinstance(given := table.get(section), dict):
            given = {k: v for k, v in given.items() if (k, v) != ("class", objective)}
            found += problems(given, keys, f"{prefix}{section}.")
    for kind in () if prefix else ("arch", "matcher"):
        cases = table[kind] if isinstance(table.get(kind), dict) else {}
        found += problems(cases, dict.fromkeys(cases, dict), f"{kind}.")
        for case, changes in cases.items():
            if isinstance(changes, dict):
                found += _problems(changes, objective, f"{kind}.{case}.")
    return found


def _for_arch(table: dict[str, Any], arch: str) -> dict[str, Any]:
    base = _for_arch(table, _BUILDS_ON[arch]) if arch in _BUILDS_ON else table
    return _merged(base, table.get("arch", {}).get(arch, {}))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return {**base} | {
        key: {**base.get(key, {}), **value} if isinstance(value, dict) else value
        for key, value in changes.items()
    }
