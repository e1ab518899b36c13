"""The errors that a user can cause. Each message names the input, the cause and the remedy."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice

from ferryman.core.names import readable


class FerrymanError(Exception):
    """Bad input or usage, and the base of every error that a user can cause.

    Its message names the input, the cause and the remedy.

    Attributes
    ----------
    exit_status : int
        The command line's exit status: 2 for bad input, 1 for work that could not finish.

    Examples
    --------
    >>> try:
    ...     ferryman.inspect("nowhere")
    ... except ferryman.FerrymanError as error:
    ...     print(error)
    nowhere does not exist. Check the path.
    """

    exit_status = 2


class RunFailedError(FerrymanError):
    """The input was valid but the work failed, as when training diverges or the disk is full."""

    exit_status = 1


def counted(n: int, singular: str, plural: str | None = None) -> str:
    """A number with its noun: "1 image", "1,200 images". Give `plural` unless it only adds "s"."""
    return f"{n:,} {singular if n == 1 else plural or singular + 's'}"


def listed(names: Iterable[object], most: int = 8) -> str:
    """The first few names, quoted, for a message."""
    remaining = iter(names)
    shown = ", ".join(repr(readable(str(name))) for name in islice(remaining, most))
    more = sum(1 for _ in remaining)
    return f"{shown} and {more:,} more" if more else shown


def require_choice(option: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        nearest = get_close_matches(str(value), list(choices), n=1)
        hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise FerrymanError(
            f"{option} {value!r} is unknown.{hint} Choose from {listed(choices, 20)}."
        )


def require_at_least(option: str, value: float | None, least: float) -> None:
    if value is not None and not least <= value < float("inf"):
        raise FerrymanError(f"{option} is {value}, which is out of range. Use {least:g} or more.")


def require_between(option: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise FerrymanError(
            f"{option} is {value}, which is out of range. Use a value from {least:,} to {most:,}."
        )


def missing_extra(feature: str, extra: str) -> FerrymanError:
    """The error for a feature whose optional dependencies are not installed."""
    return FerrymanError(
        f"{feature} needs the optional {extra!r} packages. "
        f'In the Ferryman checkout, run: pip install ".[{extra}]"'
    )


def cause_of(error: BaseException) -> str:
    """A library's error in one line, to quote in brackets."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return (lines or [type(error).__name__])[0][:300].rstrip(".")


def is_out_of_memory(error: BaseException) -> bool:
    message = str(error) if isinstance(error, RuntimeError) else ""
    return (
        isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message
    )
