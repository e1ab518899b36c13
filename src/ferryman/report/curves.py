"""A plot of a run's metrics."""

from pathlib import Path
from typing import Any

from ferryman.core.atomic import atomic_path

_COLUMNS = 4


def draw_curves(rows: list[dict[str, Any]], path: Path) -> None:
    """Plot each metric against the step, in its own panel. A run without steps gets no plot."""
    if not rows:
        return
    from matplotlib.figure import Figure

    names = [
        n for n in dict.fromkeys(k for row in rows for k in row) if n not in ("step", "seconds")
    ]
    lines = -(-len(names) // _COLUMNS)
    figure = Figure(figsize=(3.2 * _COLUMNS, 2.4 * lines))
    figure.subplots_adjust(0.05, 0.08, 0.98, 0.94, wspace=0.3, hspace=0.45)
    for position, name in enumerate(names, 1):
        axes = figure.add_subplot(lines, _COLUMNS, position)
        known = [row for row in rows if row.get(name) is not None]
        marker = "." if len(known) < 20 else None
        axes.plot([row["step"] for row in known], [row[name] for row in known], marker=marker)
        axes.set_title(name.replace("_", " "), loc="left", fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    figure.supxlabel("step", fontsize=10)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=90)
