"""Recipes: a method's objective, head, optimiser and views, read from TOML and validated."""

import math
import os
import tomllib
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ferryman import objectives
from ferryman.core.errors import FerrymanError, listed, require_choice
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
class TeacherSettings:
    views: int = 3  # The teacher's views per image, including the unaugmented one.
    image_size: int | None = None  # By default the teacher's own.
    weight: float = 32.0  # The weight of distillation when it is added to another loss.


@dataclass(frozen=True)
class Recipe:
    method: str
    batch_size: int
    objective: dict[str, Any]  # `class` names it, and the rest are its arguments.
    head: Head
    optimiser: Optimiser
    views: dict[str, Any]  # Changes to the default views.
    second_view: dict[str, Any]
    view_scale: float = 1.0  # A view's side, as a fraction of the image size.
    teacher: TeacherSettings = TeacherSettings()
    views_per_image: int = 2  # The loss is the mean over every pair of them.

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
            TeacherSettings(**table.get("teacher", {})),
            table.get("views_per_image", 2),
        )

    @property
    def has_custom_objective(self) -> bool:
        """Whether the objective is an object that the user passed, which cannot be rebuilt."""
        return bool(self.objective.get("own"))

    @property
    def needs_labels(self) -> bool:
        if self.has_custom_objective:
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

    def for_batch_size(self, batch_size: int) -> "Recipe":
        """The recipe with this batch size, and with the learning rate that follows from it."""
        optimiser = self.optimiser
        if optimiser.lr_per_256:
            optimiser = replace(optimiser, lr=optimiser.lr * batch_size / 256, lr_per_256=False)
        return replace(self, batch_size=batch_size, optimiser=optimiser)

    def build_objective(self) -> objectives.Objective:
        arguments = {key: value for key, value in self.objective.items() if key != "class"}
        if "dim" in _argument_types(self._objective_class):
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
    user = _user_table(spec)
    base = spec if isinstance(spec, str) and spec in PACKAGED else method or default
    base = str(user.pop("extends", user.get("method", base)))
    require_choice(f"{name}: method", base, PACKAGED)
    table = _for_arch(_read(PACKAGED[base]), arch)
    if found := _recipe_problems(user, table["objective"]["class"]):
        raise FerrymanError(f"{name}: {'; '.join(found)}. Correct the recipe.")
    for asked in (method, user.get("method")):
        if asked not in (None, table["method"]):
            raise FerrymanError(
                f"{name} is for the method {table['method']}, not {asked}. "
                "Leave out the method or the recipe."
            )
    user = _for_arch(user, arch)
    settings = user.get("objective", {})
    if {"parts", "part_weights"} & settings.keys():  # They may need the wider head.
        table["head"]["dim"] = _read(PACKAGED[base])["head"]["dim"]
    matcher = matcher or settings.get("matcher") or table["objective"].get("matcher")
    table, user = (
        _merged(each, each.get("matcher", {}).get(matcher, {})) for each in (table, user)
    )
    return Recipe.from_dict(_merged(table, user))


def recipe_for_objective(
    objective: objectives.Objective, spec: RecipeSpec | None, arch: str
) -> Recipe:
    """The head, optimiser and views of the packaged method nearest to a user's objective."""
    kinds = {_read(path)["objective"]["class"]: _read(path)["method"] for path in PACKAGED.values()}
    name = type(objective).__name__
    nearest = next(
        (kinds[c.__name__] for c in type(objective).__mro__ if c.__name__ in kinds), None
    )
    user = _user_table(spec)
    if any(key.startswith("objective.") for key in dotted(_for_arch(user, arch))):
        raise FerrymanError(
            f"The {name} object that was passed as the method has its own settings. "
            "Remove the [objective] table from the recipe."
        )
    names_base = spec in PACKAGED if isinstance(spec, str) else False
    usual = nearest or ("supervised" if objective.needs_labels else "dm")
    method = None if names_base or {"method", "extends"} & {*user} else usual
    recipe = load_recipe(spec, method, arch)
    if arch in _BUILDS_ON:  # A narrow joined head and further views suit only the packaged losses.
        plain, given = load_recipe(spec, method, _BUILDS_ON[arch]), _for_arch(user, arch)
        recipe = replace(
            recipe,
            head=Head(**asdict(plain.head) | given.get("head", {})),
            batch_size=given.get("batch_size", plain.batch_size),
            views_per_image=given.get("views_per_image", plain.views_per_image),
        )
    centres = objective.centres()
    return replace(
        recipe,
        method=kinds.get(name, name),
        objective={"class": name, "own": True, "needs_labels": objective.needs_labels},
        head=recipe.head if centres is None else replace(recipe.head, dim=centres.shape[1]),
    )


def user_keys(spec: RecipeSpec, arch: str) -> set[str]:
    """The dotted keys that a user's recipe sets itself, such as `optimiser.lr`."""
    return set(dotted(_for_arch(_user_table(spec), arch)))


def dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for section, value in table.items():
        inner = value if isinstance(value, dict) else {"": value}
        flat |= {f"{section}.{key}".rstrip("."): item for key, item in inner.items()}
    return flat


def _user_table(spec: RecipeSpec | None) -> dict[str, Any]:
    if spec is None or (isinstance(spec, str) and spec in PACKAGED):
        return {}
    return dict(spec) if isinstance(spec, Mapping) else _read(Path(spec))


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise FerrymanError(
            f"--recipe {path} cannot be read: {error.strerror}. "
            f"Pass a TOML file, or one of {listed(PACKAGED, 20)}."
        ) from error
    except ValueError as error:
        raise FerrymanError(f"The recipe {path} is not valid TOML: {error}. Correct it.") from error


def _for_arch(table: dict[str, Any], arch: str) -> dict[str, Any]:
    base = _for_arch(table, _BUILDS_ON[arch]) if arch in _BUILDS_ON else table
    return _merged(base, table.get("arch", {}).get(arch, {}))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    return {**base} | {
        key: {**base.get(key, {}), **value} if isinstance(value, dict) else value
        for key, value in changes.items()
    }


def _recipe_problems(table: Mapping[str, Any], objective: str, prefix: str = "") -> list[str]:
    """Describe every mistake in a user's recipe, each with its dotted key."""
    arguments = _argument_types(getattr(objectives, objective))
    arguments.pop("dim", None)
    sections = {
        "objective": arguments,
        "head": _argument_types(Head),
        "optimiser": _argument_types(Optimiser),
        "views": _argument_types(ViewSettings),
        "second_view": _argument_types(ViewSettings),
        "teacher": _argument_types(TeacherSettings),
    }
    outer = {} if prefix else {"method": str, "extends": str, "arch": dict, "matcher": dict}
    plain = {"batch_size": int, "view_scale": float, "views_per_image": int}
    found = _table_problems(table, {**plain, **outer, **dict.fromkeys(sections, dict)}, prefix)
    for section, keys in sections.items():
        if isinstance(given := table.get(section), dict):
            given = {k: v for k, v in given.items() if (k, v) != ("class", objective)}
            found += _table_problems(given, keys, f"{prefix}{section}.")
    for kind in () if prefix else ("arch", "matcher"):
        cases = table[kind] if isinstance(table.get(kind), dict) else {}
        found += _table_problems(cases, dict.fromkeys(cases, dict), f"{kind}.")
        for case, changes in cases.items():
            if isinstance(changes, dict):
                found += _recipe_problems(changes, objective, f"{kind}.{case}.")
    return found


def _argument_types(receiver: Callable[..., Any]) -> dict[str, Any]:
    """The argument names of a class, with their types."""
    hints = typing.get_type_hints(receiver.__init__)
    return {name: hint for name, hint in hints.items() if name != "return"}


def _table_problems(
    table: Mapping[str, Any], keys: Mapping[str, Any], prefix: str = ""
) -> list[str]:
    """Describe each key of `table` that is not in `keys`, or whose value has another type."""
    found = []
    for key, value in table.items():
        if key not in keys:
            nearest = get_close_matches(key, list(keys), n=1, cutoff=0)[0]
            found.append(f"{prefix}{key} is unknown (the nearest key is {prefix}{nearest})")
        elif not _fits(value, keys[key]):
            found.append(f"{prefix}{key} is {value!r}, but must be {_in_words(keys[key])}")
    return found


def _fits(value: Any, hint: Any) -> bool:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is types.UnionType:
        return any(_fits(value, option) for option in inner)
    if kind is typing.Literal:
        return value in inner
    if kind in (list, tuple):
        sized = isinstance(value, list | tuple) and (kind is list or len(value) == len(inner))
        return sized and all(_fits(item, inner[0]) for item in value)
    if kind in (int, float):  # No setting is negative.
        return type(value) in (int, kind) and 0 <= value < math.inf
    return isinstance(value, kind)


def _in_words(hint: Any) -> str:
    kind, inner = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is types.UnionType:
        return _in_words(inner[0])
    if kind is typing.Literal:
        return "one of " + ", ".join(map(repr, inner))
    if kind in (list, tuple):
        return f"a {'list' if kind is list else 'pair'} in which each item is {_in_words(inner[0])}"
    words = {int: "a whole number, 0 or more", float: "a number, 0 or more", bool: "true or false"}
    return words.get(kind, "text" if kind is str else "a table")
