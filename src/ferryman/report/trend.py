"""Lay a monitor's estimates out for drawing, in percent of the picture's width and height."""

import math
from dataclasses import dataclass
from itertools import groupby

from ferryman.monitoring.batches import BatchRecord

_MOST_TICKS = 6


@dataclass(frozen=True)
class Spot:
    """One batch's position. A batch without an estimate lies at the bottom."""

    number: int
    record: BatchRecord
    x: float
    y: float


@dataclass(frozen=True)
class Trend:
    """There is a band and a curve for each run of batches that have an estimate."""

    spots: list[Spot]
    width: float  # Of one batch.
    bands: list[str]
    curves: list[str]
    level: float
    ticks: list[tuple[float, float]]  # Accuracies and their heights.


def lay_out(records: dict[int, BatchRecord], usual: float) -> Trend:
    ends = [end for r in records.values() for end in (r.figure.low, r.figure.high)]
    known = [usual - 0.1, usual + 0.03, *(end for end in ends if end is not None)]
    step = next(s for s in (5, 10, 20) if 100 * (max(known) - min(known)) <= s * _MOST_TICKS)
    low = max(0, math.floor(100 * min(known) / step) * step)
    high = min(100, math.ceil(100 * max(known) / step) * step)
    width = 100 / len(records)

    def height(accuracy: float | None) -> float:
        return 100.0 if accuracy is None else round(100 * (high - 100 * accuracy) / (high - low), 2)

    spots = [
        Spot(number, record, round(width * (place + 0.5), 3), height(record.figure.accuracy))
        for place, (number, record) in enumerate(records.items())
    ]
    bands, curves = [], []
    for blank, group in groupby(spots, lambda spot: spot.record.figure.accuracy is None):
        if not blank:
            run = [*group]
            # The band reaches a little past its ends, so that a lone batch has one too.
            edge = [(run[0].x - width / 4, run[0]), *((s.x, s) for s in run)]
            edge.append((run[-1].x + width / 4, run[-1]))
            upper = [f"{x:.3f},{height(s.record.figure.high)}" for x, s in edge]
            lower = [f"{x:.3f},{height(s.record.figure.low)}" for x, s in edge[::-1]]
            bands.append(" ".join([*upper, *lower]))
            curves.append(" ".join(f"{spot.x},{spot.y}" for spot in run))
    ticks = [(tick / 100, height(tick / 100)) for tick in range(low, high + 1, step)]
    return Trend(spots, width, bands, curves, height(usual), ticks)
