"""Turn a verb into a command: its flags and help, the call, and the printed result."""

import inspect
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import typer

from ferryman.cli.terminal import is_standard_output
from ferryman.core.errors import FerrymanError
from ferryman.core.options import flag_of
from ferryman.core.progress import print_to_stderr
from ferryman.workflows.verb import Declared, declared

_BELOW_THRESHOLD, _INTERRUPTED = 3, 130
_SHARED_JOBS = ("pretrain", "embed")  # Under torchrun, only their first process reports.
_OUTPUTS = ("out", "prometheus")
_KEYWORD = inspect.Parameter.KEYWORD_ONLY
_JSON = Annotated[
    bool, typer.Option("--json", help="Print the result as JSON, instead of as a summary.")
]


def command_for(verb: Any, program: str) -> Callable[..., None]:
    """A function for Typer that has the verb's options, and prints its result."""
    taken = [each for each in declared(verb) if each.option.on_command_line]
    spelt = {each.name: _spelling(each) for each in taken}

    def in_flags(text: str) -> str:
        return re.sub(r"`(\w+)`", lambda name: spelt.get(name[1], name[1]), text)

    def command(context: typer.Context, json: bool, **values: Any) -> None:
        # Only what was given is passed on, so that a resumed run can tell it from a default.
        sources = {name: context.get_parameter_source(name) for name in values}
        given = {k: v for k, v in values.items() if getattr(sources[k], "name", "") != "DEFAULT"}
        positional: list[Any] = []
        for each in (each for each in taken if _is_argument(each) and each.name in given):
            positional += given.pop(each.name) if _is_list(each) else [given.pop(each.name)]
        _run(verb, positional, given, json)

    parameters = [
        inspect.Parameter("context", _KEYWORD, annotation=typer.Context),
        *(_parameter(each, in_flags(each.option.help_for(each.name))) for each in taken),
        inspect.Parameter("json", _KEYWORD, default=False, annotation=_JSON),
    ]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    prose = in_flags(verb.__doc__.partition("\n\nParameters\n")[0])
    command.__doc__ = f"{prose}\n\n\b\nExample:\n  {program} {verb.__name__} {verb.example}"
    return command


def _run(verb: Any, positional: list[Any], options: dict[str, Any], as_json: bool) -> None:
    """Call the verb, print its result or its error, and set the exit status."""
    stdout_in_use = any(is_standard_output(options[name]) for name in _OUTPUTS if name in options)
    try:
        with redirect_stdout(sys.stderr):  # What libraries print must not mix with the result.
            result = verb(*positional, **options)
    except FerrymanError as error:
        print_to_stderr(f"Error: {error}")
        raise typer.Exit(error.exit_status) from None
    except KeyboardInterrupt as interruption:
        print_to_stderr(str(interruption) or "Interrupted.")
        raise typer.Exit(_INTERRUPTED) from None
    if verb.__name__ not in _SHARED_JOBS or os.environ.get("RANK", "0") == "0":
        text = json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else str(result)
        if stdout_in_use:
            print_to_stderr(text)
        else:
            with suppress(BrokenPipeError):  # The reader closed the pipe, as `head` does.
                print(text, flush=True)
    if getattr(result, "passed", None) is False:
        raise typer.Exit(_BELOW_THRESHOLD)


def _parameter(each: Declared, help: str) -> inspect.Parameter:
    option, default = each.option, each.parameter.default
    kind: Any = (
        each.kind if each.kind in (int, float, bool) else list[str] if _is_list(each) else str
    )
    if option.required:
        default = inspect.Parameter.empty
    if _is_argument(each):
        form = typer.Argument(help=help, metavar=option.metavar, show_default=False)
    else:
        form = typer.Option(
            *option.flags or [flag_of(each.name)], help=help, metavar=option.metavar
        )
    annotation = Annotated[kind | None if default is None else kind, form]  # type: ignore[valid-type]
    return inspect.Parameter(each.name, _KEYWORD, default=default, annotation=annotation)


def _is_argument(each: Declared) -> bool:
    return each.parameter.kind is not _KEYWORD


def _is_list(each: Declared) -> bool:
    return each.option.repeats or each.parameter.kind is each.parameter.VAR_POSITIONAL


def _spelling(each: Declared) -> str:
    return str(each.option.metavar).rstrip(".") if _is_argument(each) else flag_of(each.name)
