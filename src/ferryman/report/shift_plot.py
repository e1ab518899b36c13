"""A plot of accuracy against class-mean shift."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ferryman.core.atomic import atomic_path

_INCHES, _DPI = (8, 4.8), 110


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
