"""The decorator of every verb, which checks and documents the verb's declared options."""

import inspect
import textwrap
import types
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

from ferryman.core.addresses import Address, is_address
from ferryman.core.errors import FerrymanError, RunFailedError, is_out_of_memory
from ferryman.core.options import Option
from ferryman.core.progress import silenced
from ferryman.core.settings import Settings
from ferryman.core.warnings import collecting

P = ParamSpec("P")
R = TypeVar("R")


@dataclass(frozen=True)
class Declared:
    """One parameter of a verb. `kind` is its type, apart from None."""

    parameter: inspect.Parameter
    kind: Any
    option: Option

    @property
    def name(self) -> str:
        return self.parameter.name


def declared(function: Callable[..., Any]) -> list[Declared]:
    """The parameters of a verb, each with its type and its `Option`."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        kind, option = get_args(parameter.annotation)
        choices = get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)
        choices = tuple(each for each in choices if each is not type(None))
        found.append(Declared(parameter, choices[0] if len(choices) == 1 else Any, option))
    return found


def verb(example: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Spell out `**shared`, document and check the options, and collect the warnings.

    `example` follows the verb's name in the command's help.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{function.__name__}() {error}") from None
            for name in kwargs:
                options[name].check(name, kwargs[name])
            with silenced(bool(kwargs.get("quiet"))), collecting():
                return _with_resources_explained(partial(call, bound))

        def call(bound: inspect.BoundArguments) -> R:
            for name, value in bound.arguments.items():
                bound.arguments[name] = _localised(name, options[name], value)
            return function(*bound.args, **bound.kwargs)

        signature = _flat_signature(function)
        vars(run).update(__signature__=signature, example=example)
        run.__annotations__ = {name: each.annotation for name, each in signature.parameters.items()}
        run.__annotations__["return"] = signature.return_annotation
        options = {each.name: each.option for each in declared(run)}
        run.__doc__ = _with_parameters(inspect.getdoc(function) or "", declared(run))
        return run

    return decorate


def _localised(name: str, option: Option, value: Any) -> Any:
    """The value, with a copy on disk in place of an address that the verb cannot read itself."""
    if option.repeats and isinstance(value, list | tuple):
        return type(value)(_localised(name, option, each) for each in value)
    if option.address == "kept" or not is_address(value):
        return value
    if option.address == "refused":
        raise FerrymanError(
            f"{option.metavar} is an address, but this command writes only to its own machine. "
            "Give a path, and copy the result to the address afterwards."
        )
    from ferryman.data.downloads import local_copy

    return str(local_copy(Address.of(value)))


def _with_resources_explained(work: Callable[[], R]) -> R:
    """Run `work`, and turn a lack of memory or a file system error into a message."""
    try:
        return work()
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunFailedError(
            "Out of memory. Use fewer images with --limit, or a smaller --image-size. When "
            "pretraining, halving --batch-size roughly halves the memory that a step needs."
        ) from error
    except OSError as error:
        raise RunFailedError(
            f"{error.filename or 'A file'} could not be used: {error.strerror or error}. "
            "Check its permissions and the free space on its disk."
        ) from error


def _flat_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature with `**shared` replaced by the options that it stands for."""
    signature = inspect.signature(function)
    *own, last = signature.parameters.values()
    if last.kind is not last.VAR_KEYWORD:
        return signature
    taken = get_args(last.annotation)[0].__optional_keys__
    shared = [
        inspect.Parameter(each.name, last.KEYWORD_ONLY, default=each.default, annotation=each.type)
        for each in fields(Settings)
        if each.name in taken
    ]
    return signature.replace(parameters=[*own, *shared])


def _with_parameters(text: str, parameters: list[Declared]) -> str:
    """The docstring `text` with a Parameters section before Returns."""
    lines = ["Parameters", "----------"]
    for each in parameters:
        parameter, option = each.parameter, each.option
        name = "*" * (parameter.kind is parameter.VAR_POSITIONAL) + each.name
        default = parameter.default
        tail = {parameter.empty: "", None: ", optional"}.get(default, f", default={default!r}")
        kind = "{" + ", ".join(map(repr, option.choices)) + "}" if option.choices else option.takes
        description = f"{option.help_for(each.name)} {option.in_python}"
        lines.append(f"{name} : {kind or each.kind.__name__}{tail}")
        lines += textwrap.wrap(description, 88, initial_indent="    ", subsequent_indent="    ")
    return text.replace("Returns\n-------", "\n".join([*lines, "", "Returns\n-------"]), 1)
