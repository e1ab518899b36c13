"""The records in which an audit reports the papers' quantities."""

from typing import TypedDict

import numpy as np


class LossFigures(TypedDict, total=False):
    """The figures of one loss. Those from `sup_loss_moved_means` on need the target's labels."""

    un_loss: float | None
    un_loss_diff: float | None
    un_loss_same: float | None
    un_loss_k: float | None
    un_loss_diff_k: float | None
    task_loss: float | None
    source_bound: float | None
    collision_bound: float | None
    task_bound: float | None
    sup_loss_source: float | None
    standard_errors: dict[str, float | None]
    sup_loss_moved_means: float | None
    sup_loss_target: float | None
    sup_loss_target_refit: float | None
    target_loss_bound: float | None
    bias: float | None
    bias_sup: float | None
    bias_bound: float | None
    bias_bound_subgaussian: float | None
    lemma_bound: float | None


class Certificate(TypedDict):
    """DM's error bound, and the quantities in its condition."""

    augmented_mean_accuracy: float
    max_mean_inner_product: float
    view_epsilon: float
    u_t: float
    view_delta: float
    gamma_min: float
    psi: float
    certified: bool
    certificate_gap: float
    dm_error_bound: float


class ReferenceFigures(TypedDict, total=False):
    """How the source's classes sit among the parts of DM's reference."""

    classes: list[str]
    reference_w1: float
    part_mass: np.ndarray | list[list[float]]
    source_max_mean_inner_product: float
    best_permutation: list[int] | None
    matched_mass: float | None
    class_part_w1: list[float] | None


def finite(value: float | np.floating | None) -> float | None:
    """`value` as a Python float, or None if it is missing, infinite or NaN."""
    return float(value) if value is not None and np.isfinite(value) else None
