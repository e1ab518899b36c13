"""One batch as the history keeps it."""

from dataclasses import dataclass

import numpy as np

from ferryman.monitoring.alarm import Labels
from ferryman.monitoring.reading import Reading


@dataclass(frozen=True)
class Batch:
    """`keys` identify its images by their content. `examples` are ids to show, whatever happens.

    `arrived` is when it was added, and `origin` where its images lay, if those are known.
    """

    name: str
    date: str
    ids: list[str]
    keys: np.ndarray
    reading: Reading
    labels: Labels
    examples: list[str]
    arrived: str | None = None
    origin: str | None = None
