"""Exact optimal transport between finite sets."""

import os
import sys
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import scipy

_BACKENDS = {"PYTORCH": "torch", "JAX": "jax", "TENSORFLOW": "tensorflow", "CUPY": "cupy"}
_SHORTLIST = 16  # The solver starts with so many pairs per point.
_SINKHORN_STEPS, _BLUR = 20, 0.1


class Pairs(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray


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


def least_cost(cost: np.ndarray) -> tuple[float, Pairs]:
    """That of `optimal_plan` for equal weights, and a few pairs among which such a plan lies.

    A plan on a shortlist is optimal once no other pair is cheaper than its dual prices.
    """
    listed, rounding = _shortlist(cost), 1e-12 * cost.max()
    while True:
        pairs = Pairs(*np.divmod(np.flatnonzero(listed), cost.shape[1]))
        total, row_prices, column_prices = least_cost_among(pairs, cost[pairs])
        cheaper = (cost - column_prices < row_prices[:, None] - rounding) & ~listed
        if not cheaper.any():
            return total, pairs
        listed |= cheaper


def least_cost_among(pairs: Pairs, costs: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """With the dual prices of the rows and the columns. The pairs must allow some plan."""
    unit = float(costs.max()) or 1.0  # The solver's tolerance is absolute.
    sparse = scipy.sparse.coo_matrix((costs.astype(float) / unit, pairs))
    masses = (np.full(count, 1 / count) for count in sparse.shape)
    solved = _pot().emd(*masses, sparse, numItermax=10**9, log=True)[1]
    return unit * float(solved["cost"]), unit * solved["u"], unit * solved["v"]


def _shortlist(cost: np.ndarray) -> np.ndarray:
    """The pairs that an entropic plan favours, and a staircase that makes some plan possible."""
    n, m = cost.shape
    if min(n, m) <= 4 * _SHORTLIST:
        return np.ones(cost.shape, bool)
    kernel = cost.astype(np.float32)
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.min(axis=1, keepdims=True)
    kernel -= kernel.min(axis=0)
    kernel /= -_BLUR * kernel[::8].std() or -1
    np.exp(kernel.clip(-30, out=kernel), out=kernel)
    scales = np.ones(m, np.float32)
    for _ in range(_SINKHORN_STEPS):
        row_scales = 1 / (n * (kernel @ scales))
        scales = 1 / (m * (row_scales @ kernel))
    kernel *= scales
    kernel *= row_scales[:, None]
    listed = kernel > np.quantile(kernel.ravel()[::37], 1 - _SHORTLIST / min(n, m))
    levels = _levels(n, m)
    listed[levels // m, levels // n] = True
    return listed


def _levels(n: int, m: int) -> np.ndarray:
    """Where the quantile function of n points or of m points steps, in units of 1 / (n m)."""
    steps = np.sort(np.concatenate([np.arange(n) * m, np.arange(m) * n]), kind="stable")
    return steps[np.diff(steps, prepend=-1) > 0]


def euclidean_cost(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(float), second.astype(float)
    lengths = np.square(first).sum(axis=1)[:, None] + np.square(second).sum(axis=1)
    squares = (-2 * first) @ second.T
    squares += lengths
    lengths *= 1e-13
    squares[squares < lengths] = 0  # Rounding must not separate identical points.
    return np.sqrt(squares, out=squares)


def w1(first: np.ndarray, second: np.ndarray) -> float:
    return least_cost(euclidean_cost(first, second))[0]


def drop(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """∫ max(0, F_after − F_before): how far the numbers have slid down, for each column."""
    n, m = len(before), len(after)
    levels = _levels(n, m)
    gaps = np.sort(before, axis=0)[levels // m] - np.sort(after, axis=0)[levels // n]
    return np.diff(levels, append=n * m) / (n * m) @ gaps.clip(0)
