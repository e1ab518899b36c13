"""The base of what the verbs return."""

import html
import math
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import PurePath
from typing import Any, SupportsFloat

from ferryman.core.names import readable
from ferryman.core.warnings import collected

# Marks a field that Python users get and the JSON leaves out.
NOT_IN_JSON = {"json": False}


@dataclass(frozen=True)
class Table:
    """Rows of text, shown alike in a terminal and in a notebook."""

    header: list[str]
    rows: list[list[str]]

    def as_text(self) -> str:
        lines = [[_printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def as_markdown(self) -> str:
        lines = (self.header, ["---"] * len(self.header), *self.rows)
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def as_html(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table>{line(self.header, 'th')}{body}</table>"


@dataclass(kw_only=True)
class Result:
    """What a verb returns. `print` shows its summary, and `warnings` lists its warnings."""

    warnings: list[str] = field(default_factory=collected)

    def summary(self) -> list[str | Table]:
        """The sentences and tables that a person should see first."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints: plain types only, with None for what could not be computed."""
        return plain(self)

    def __str__(self) -> str:
        return "\n".join(
            _printable(part) if isinstance(part, str) else part.as_text() for part in self.summary()
        )

    def _repr_html_(self) -> str:
        parts = [*self.summary(), *(f"Warning: {warning}" for warning in self.warnings)]
        return "".join(
            readable(f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.as_html())
            for part in parts
        )


def plain(value: Any) -> Any:
    """Convert dataclasses, arrays and paths to what strict JSON can hold."""
    if is_dataclass(value):
        shown = (item.name for item in fields(value) if item.metadata != NOT_IN_JSON)
        return {name: plain(getattr(value, name)) for name in shown}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value


def finite(value: SupportsFloat | None) -> float | None:
    """`value` as a Python float, or None if it is missing, infinite or NaN."""
    return float(value) if value is not None and math.isfinite(value) else None


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{fraction:.1%}"


def number(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _printable(text: str) -> str:
    """`text` with control characters escaped, so that a file name cannot control the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in readable(text))
