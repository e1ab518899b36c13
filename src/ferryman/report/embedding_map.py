"""The layout of the audit's two-dimensional map of the embeddings."""

from dataclasses import dataclass

import numpy as np

from ferryman.drift.findings import Sketch

WIDTH, HEIGHT, _MARGIN = 640, 440, 36
_MOST_ARROWS = 20
_LINE_HEIGHT, _LETTER_WIDTH, _LONGEST_LABEL = 17, 8, 22


@dataclass(frozen=True)
class Arrow:
    """The move of one class mean. A novel class has no `start`, and a missing one no `end`."""

    label: int
    text: str
    start: list[float] | None
    end: list[float] | None
    caption: tuple[float, float]


@dataclass(frozen=True)
class Map:
    source: list[tuple[int, int, int]]  # x, y and class
    target: list[tuple[int, int, int]]
    arrows: list[Arrow]


def lay_out(sketch: Sketch) -> Map:
    """Place the points and arrows. Both axes have one scale, so that lengths can be compared."""
    means = [*sketch.source_means.values(), *sketch.target_means.values()]
    everything = np.concatenate([sketch.source[0], sketch.target[0], means])
    middle = (everything.min(axis=0) + everything.max(axis=0)) / 2
    size = np.array([WIDTH, HEIGHT])
    scale = ((size - 2 * _MARGIN) / np.ptp(everything, axis=0).clip(1e-9)).min()

    def placed(points: np.ndarray) -> np.ndarray:
        return ((points - middle) * scale + size / 2).round(1)

    def dots(points: np.ndarray, labels: np.ndarray) -> list[tuple[int, int, int]]:
        return [(int(x), int(y), int(c)) for (x, y), c in zip(placed(points), labels, strict=True)]

    def length(label: int) -> float:
        both = label in sketch.source_means and label in sketch.target_means
        return (
            np.hypot(*sketch.source_means[label] - sketch.target_means[label]) if both else np.inf
        )

    arrows: list[Arrow] = []
    by_length = sorted(sorted(sketch.source_means | sketch.target_means), key=length)
    for label in by_length[-_MOST_ARROWS:]:
        start, end = (
            placed(each[label]).tolist() if label in each else None
            for each in (sketch.source_means, sketch.target_means)
        )
        name = sketch.names[label]
        text = name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"
        arrows.append(Arrow(label, text, start, end, _free_spot(start or end or [], text, arrows)))
    return Map(dots(*sketch.source), dots(*sketch.target), arrows)


def _free_spot(near: list[float], text: str, earlier: list[Arrow]) -> tuple[float, float]:
    """A place for a caption above or below `near` that covers no earlier caption, if possible."""
    half = _LETTER_WIDTH * len(text) / 2
    x = min(max(near[0], half), WIDTH - half)
    for lines in (-1, 1, -2, 2, -3, 3, -4, 4):
        y = min(max(near[1] + 5 + lines * _LINE_HEIGHT, _LINE_HEIGHT), HEIGHT - 4)
        if not any(
            abs(y - other.caption[1]) < _LINE_HEIGHT
            and abs(x - other.caption[0]) < half + _LETTER_WIDTH * len(other.text) / 2
            for other in earlier
        ):
            break
    return x, y
