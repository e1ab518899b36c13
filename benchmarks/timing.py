"""Time rivals in turn within one run, so that a machine's moods fall on all alike."""

import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks import common


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - began) / repeats


def side_by_side(rivals: dict[str, Callable[[], float]], rounds: int) -> dict:
    """Each rival returns a speed. `ratio` is the first's over the best of the others."""
    speeds = np.array([[measure() for measure in rivals.values()] for _ in range(rounds)])
    best = 1 + np.median(speeds[:, 1:], axis=0).argmax()
    medians = dict(zip(rivals, np.median(speeds, axis=0).tolist(), strict=True))
    return medians | {"ratio": common.spread(speeds[:, 0] / speeds[:, best])}
