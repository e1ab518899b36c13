"""Exact optimal transport between finite sets."""

import os
import sys
from functools import cache
from typing import Any

import numpy as np

_BACKENDS = {"PYTORCH": "torch", "JAX": "jax", "TENSORFLOW": "tensorflow", "CUPY": "cupy"}


@cache
def _pot() -> Any:
    """POT, kept from importing any array library that the program has not loaded itself."""
    switches = [
        f"POT_BACKEND_DISABLE_{k}" for k, name in _BACKENDS.items() if name not in sys.modules
    ]
    added = [switch for switch in switches if switch not in os.environ]
    os.environ.update(dict.fromkeys(added, "1"))
    try:
        import ot
    finally:
        for switch in added:
            os.environ.pop(switch, None)
    return ot


def optimal_plan(cost: np.ndarray, column_mass: np.ndarray | None = None) -> np.ndarray:
    """The cheapest plan from equally weighted rows to the columns, equal too unless given."""
    rows, columns = cost.shape
    mass = np.ones(columns) if column_mass is None else column_mass.astype(float)
    cost = np.ascontiguousarray(cost, np.float64)
    return _pot().emd(np.full(rows, 1 / rows), mass / mass.sum(), cost, numItermax=10**9)


def euclidean_cost(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(float), second.astype(float)
    lengths = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    squares = lengths - 2 * first @ second.T
    squares[squares < 1e-13 * lengths] = 0  # Rounding must not separate identical points.
    return np.sqrt(squares, out=squares)


def w1(first: np.ndarray, second: np.ndarray) -> float:
    cost = euclidean_cost(first, second)
    return float((optimal_plan(cost) * cost).sum())


def drop(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """∫ max(0, F_after − F_before): how far the numbers have slid down, for each column."""
    n, m = len(before), len(after)
    # Both quantile functions are constant between these levels, counted in units of 1 / (n m).
    levels = np.union1d(np.arange(n) * m, np.arange(m) * n)
    gaps = np.sort(before, axis=0)[levels // m] - np.sort(after, axis=0)[levels // n]
    return np.diff(levels, append=n * m) / (n * m) @ gaps.clip(0)
