"""Check a table of settings against the signature that will receive it."""

import math
import types
import typing
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any


def keys_of(receiver: Callable[..., Any]) -> dict[str, Any]:
    """The argument names of a class, with their types."""
    hints = typing.get_type_hints(receiver.__init__)
    return {name: hint for name, hint in hints.items() if name != "return"}


def problems(table: Mapping[str, Any], keys: Mapping[str, Any], prefix: str = "") -> list[str]:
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
        return f"a {'list' if kind is list else 'pair'}, each item {_in_words(inner[0])}"
    words = {int: "a whole number, 0 or more", float: "a number, 0 or more", bool: "true or false"}
    return words.get(kind, "text" if kind is str else "a table")
