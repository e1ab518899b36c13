"""What a program can rely on: signatures, flags and the fields of results.

interface.json is the record of the last release. Run this module to print a new one.
"""

import dataclasses
import functools
import inspect
import json
import typing

import typer

import ferryman
from ferryman.cli.app import app


def public_callables():
    found = {name: getattr(ferryman, name) for name in ferryman.__all__}
    for package in ("monitor", "objectives", "probes"):
        module = found.pop(package)
        found |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    del found["FerrymanError"]
    return found


def parameters(public):
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(public).parameters.values()
    ]


def result_fields(public):
    returned = inspect.signature(public).return_annotation
    fields = dataclasses.fields(returned) if dataclasses.is_dataclass(returned) else ()
    properties = inspect.getmembers(returned, inspect.isdatadescriptor) if fields else ()
    names = [*(field.name for field in fields), *(name for name, _ in properties)]
    return [name for name in names if not name.startswith("_")]


def command_line(command):
    """Each flag, and each argument by its position, with its type, meaning and default."""
    types = typing.get_type_hints(command.callback)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    return {
        str(name): [
            str(types[each.name])
            .removesuffix(" | None")
            .removeprefix("<class '")
            .removesuffix("'>"),
            each.name,
            "required" if each.required else repr(each.default),
        ]
        for each in command.params
        for name in (
            [arguments.index(each)] if each in arguments else each.opts + each.secondary_opts
        )
    }


def commands():
    """A command in a group is named as its function is, as in monitor.add."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        members = getattr(command, "commands", {})
        found |= {f"{name}.{key}": each for key, each in members.items()} or {name: command}
    return found


@functools.cache
def interface():
    return {
        "parameters": {name: parameters(each) for name, each in public_callables().items()},
        "results": {name: result_fields(each) for name, each in public_callables().items()},
        "commands": {name: command_line(command) for name, command in commands().items()},
    }


if __name__ == "__main__":
    entries = (
        f"{json.dumps(f'{section} {name}')}: {json.dumps(value)}"
        for section, table in interface().items()
        for name, value in table.items()
        if value
    )
    print("{\n" + ",\n".join(entries) + "\n}")
