"""How a parameter is declared, once, for the function, the command line and the reference."""

import os
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ferryman.core.errors import FerrymanError, require_at_least, require_between, require_choice

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Option:
    """The description of a parameter, which goes into its `Annotated` type.

    In `help`, {role} stands for the first word of the parameter's name, as in source_split.
    """

    help: str
    metavar: str | None = None
    takes: str = ""  # The type in words, where its name would not be clear.
    in_python: str = ""  # What only a Python caller can pass.
    least: float | None = None
    most: float | None = None
    choices: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # Spellings other than the one that follows from the name.
    required: bool = False  # On the command line, although the function has a default.
    repeats: bool = False
    on_command_line: bool = True
    # What becomes of an address such as s3://bucket/file. If it is copied, the verb gets a path.
    address: Literal["copied", "kept", "refused"] = "copied"

    def help_for(self, name: str) -> str:
        role, _, rest = name.partition("_")
        return self.help.replace("{role}", f"`{role}`" if rest else "the data")

    def check(self, name: str, value: object) -> None:
        flag = flag_of(name)
        if self.choices and value is not None:
            require_choice(flag, str(value), self.choices)
        if self.least is None or value is None:
            return
        try:
            if self.most is None:
                require_at_least(flag, value, self.least)  # type: ignore[arg-type]
            else:
                require_between(flag, value, self.least, self.most)  # type: ignore[arg-type]
        except TypeError:
            raise FerrymanError(
                f"{flag} is {value!r}, which is not a number. Give a number."
            ) from None


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def names_in(option: object) -> list[str]:
    """An option's items, from a sequence or from text with commas."""
    items = option.split(",") if isinstance(option, str) else option or ()
    return list(dict.fromkeys(str(item).strip() for item in items))  # type: ignore[attr-defined]
