"""Print api.md from the docstrings of everything that is public. `make api` runs this."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

import ferryman
from ferryman.models.model import Model
from ferryman.models.predictions import Predictions

# Public classes that users get from a function, and never construct.
RETURNED = {"Model": Model, "Predictions": Predictions}
_SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.M)
_METHODS = ("fit", "predict", "predict_proba", "decision_function", "forward", "loss")
_OPENING = """# API reference

`make api` generates this page from the docstrings. For an introduction, see [Python](python.md).
The examples assume `import ferryman, torch`, the image folders used on the other pages, and an
encoder for 16-pixel images in `run`. Every result also has `warnings` and `to_dict()`."""


def public() -> dict[str, Any]:
    found = {f"ferryman.{name}": getattr(ferryman, name) for name in ferryman.__all__}
    for package in ("ferryman.monitor", "ferryman.objectives", "ferryman.probes"):
        module = found.pop(package)
        found |= {f"{package}.{name}": getattr(module, name) for name in module.__all__}
    return found


def sections(thing: Any) -> dict[str, str]:
    """The sections of a docstring by title. The opening text has the empty title."""
    prose, *rest = _SECTION.split(inspect.getdoc(thing) or "")
    return {"": prose.strip()} | dict(zip(rest[::2], map(str.strip, rest[1::2]), strict=True))


def entries(section: str) -> list[tuple[str, str, str]]:
    """Each name, with its type and its description."""
    found = []
    for entry in re.split(r"\n(?=\S)", section) if section else ():
        head, _, description = entry.partition("\n")
        name, _, kind = head.partition(" : ")
        found.append((name, kind, " ".join(description.split())))
    return found


def page() -> str:
    things = public() | RETURNED
    index = " · ".join(f"[{_short(name)}](#{_anchor(name)})" for name in things)
    parts = [_OPENING, index, *(part for each in things.items() for part in _described(*each))]
    return "\n\n".join(parts) + "\n"


def _described(name: str, thing: Any, level: str = "##") -> Iterator[str]:
    found = sections(thing)
    yield f"{level} {name}"
    yield found[""]
    yield from _table("parameter", found.get("Parameters", ""))
    for kind, _, description in entries(found.get("Returns", "")):
        yield f"Returns `{kind}`. {description}"
        if kind not in RETURNED:  # Those have sections of their own.
            found = sections(inspect.signature(thing).return_annotation) | found
    yield from _table("attribute", found.get("Attributes", ""))
    if thing is Model:
        yield from _described("Model.predict", Model.predict, "###")
    elif methods := list(_methods(thing)):
        yield "\n".join(methods)
    if "Examples" in found:
        yield f"```pycon\n{found['Examples']}\n```"


def _table(title: str, section: str) -> Iterator[str]:
    rows = [f"| `{name}` | {kind} | {text} |" for name, kind, text in entries(section)]
    if rows:
        yield "\n".join([f"| {title} | type | meaning |", "| --- | --- | --- |", *rows])


def _methods(thing: Any) -> Iterator[str]:
    """A line per method. All objectives share theirs, so only the base class lists them."""
    listed = thing is ferryman.objectives.Objective or hasattr(thing, "predict")
    for name in (name for name in _METHODS if listed and hasattr(thing, name)):
        found = sections(getattr(thing, name))
        arguments = ", ".join(name for name, _, _ in entries(found["Parameters"]))
        ((kind, _, _),) = entries(found["Returns"])
        yield f"- `{name}({arguments})` → {kind}. {found['']}"


def _short(name: str) -> str:
    return re.sub(r"^ferryman\.(objectives\.|probes\.)?", "", name)


def _anchor(name: str) -> str:
    return name.replace(".", "").lower()


if __name__ == "__main__":
    print(page(), end="")
