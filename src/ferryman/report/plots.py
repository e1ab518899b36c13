"""Plots of a run's metrics, of accuracy against class-mean shift, and of error against coverage."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ferryman.core.atomic import atomic_path
from ferryman.models.review import REVIEW_TITLE, Review

_COLUMNS = 4
_INCHES, _DPI = (8, 4.8), 110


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


def is_shift_plot(path: Path) -> bool:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as image:
        size = tuple(round(side * _DPI) for side in _INCHES)
        return image.size == size and image.info["Software"].startswith("Matplotlib")


def draw_shift_plot(
    series: Mapping[str, Sequence[tuple[float, float]]], title: str, path: Path
) -> None:
    """Plot accuracy against class-mean shift, with one line per corruption."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=_INCHES, layout="constrained")
    axes = figure.add_subplot()
    for position, (name, points) in enumerate(series.items()):
        colour = "black" if name == "clean" else colormaps["tab20"](position % 20)
        shifts, accuracies = zip(*points, strict=True)
        axes.plot(shifts, accuracies, "o-", color=colour, label=name, markersize=4, linewidth=1)
    axes.set(xlabel="class-mean shift (how far the class means moved)", ylabel="accuracy")
    axes.set_title(title, loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", fontsize=8, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=_DPI)


def draw_review(review: Review, path: Path) -> None:
    """Plot the held-out error against the fraction of predictions that nobody reviews."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    figure = Figure(figsize=_INCHES, layout="constrained")
    axes, coverage = figure.add_subplot(), [point.coverage for point in review.curve]
    errors, highs = (
        [getattr(point, key) for point in review.curve] for key in ("error", "promised")
    )
    axes.plot(coverage, errors, label="on held-out images")
    axes.fill_between(
        coverage, errors, highs, alpha=0.2, label="up to the error that can be promised"
    )
    axes.axhline(review.max_error, color="black", linestyle="--", label="the highest error allowed")
    if review.error is not None:
        chosen = f"chosen: {review.share:.0%} go to review"
        axes.plot(1 - review.share, review.error, "o", color="tab:red", label=chosen)
    top = min(1.0, 1.15 * max(highs[-1], max(errors), 2 * review.max_error))
    axes.set(xlim=(0, 1.01), ylim=(0, top), ylabel="error of those predictions")
    axes.set_xlabel("coverage: the most confident predictions, which nobody reviews")
    axes.set_title(REVIEW_TITLE, loc="left")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=int(top < 0.1)))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, format="png", dpi=_DPI, metadata={"Title": REVIEW_TITLE})
