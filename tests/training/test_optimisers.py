"""Muon and LARS."""

import copy

import numpy as np
import pytest
import scipy.linalg
import timm.optim
import torch
from torch import nn

from ferryman.training.optimisers import Muon, build_optimiser, in_stacks, orthogonalised
from ferryman.training.recipe import Optimiser


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(5, 12), (12, 5)])
def test_orthogonalising_gives_the_polar_factor_at_any_scale(shape):
    matrix = torch.randn(shape)
    for scale in (1e-6, 1e6):
        expected = scipy.linalg.polar(matrix.numpy())[0]
        np.testing.assert_allclose(orthogonalised([scale * matrix])[0], expected, atol=1e-4)


def test_the_gpus_iteration_keeps_the_axes_and_evens_the_lengths():
    left, _, right = torch.linalg.svd(torch.randn(6, 20), full_matrices=False)
    matrix = left * torch.logspace(0, -2, 6) @ right
    inner = left.T @ in_stacks([matrix])[0] @ right.T
    torch.testing.assert_close(inner, inner.diagonal().diag(), atol=1e-3, rtol=0)
    assert inner.diagonal().min() > 0.6 and inner.diagonal().max() < 1.25


def test_a_matrix_is_not_changed_by_those_that_share_its_stack():
    matrices = [torch.randn(4, 9), 100 * torch.randn(4, 5), torch.randn(3, 9)]
    for together, matrix in zip(in_stacks(matrices), matrices, strict=True):
        torch.testing.assert_close(together, in_stacks([matrix])[0], atol=1e-4, rtol=0)


def test_a_step_across_the_weights_turns_them_by_a_known_angle():
    weights = nn.Parameter(3 * torch.eye(2))
    weights.grad = torch.tensor([[0, 5.0], [-1, 0]])
    Muon([weights], 0.04, (0.95, 0.99)).step()  # The step is as long as the weights.
    np.testing.assert_allclose(weights.data, 3 / 2**0.5 * np.array([[1, -1], [1, 1]]), atol=1e-4)


def test_the_memory_layout_changes_nothing_and_decay_shrinks_the_norm():
    start, gradients = torch.randn(4, 3, 3, 3), torch.randn(3, 4, 3, 3, 3)
    ends = []
    for layout in (torch.contiguous_format, torch.channels_last):
        weights = nn.Parameter(start.clone(memory_format=layout))
        optimiser = Muon([weights], 0.01, (0.9, 0.99), weight_decay=10)
        for gradient in gradients:
            weights.grad = gradient.clone(memory_format=layout)
            optimiser.step()
        ends.append(weights.data)
    torch.testing.assert_close(*ends)
    torch.testing.assert_close(ends[0].norm(), 0.9**3 * start.norm())


def test_vectors_and_layers_that_start_at_zero_learn():
    layer, inputs = nn.Linear(4, 2), torch.randn(64, 4)
    nn.init.zeros_(layer.weight)
    optimiser = Muon(layer.parameters(), 0.003, (0.5, 0.99))
    for _ in range(150):
        optimiser.zero_grad()
        loss = (layer(inputs) - (inputs[:, :2] / 2**0.5 + 1)).square().mean()
        loss.backward()
        optimiser.step()
    assert loss < 0.02


def test_it_steps_as_timms_does_whether_or_not_the_ratio_is_clipped():
    torch.manual_seed(0)
    ours, inputs = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), torch.randn(9, 4)
    theirs = copy.deepcopy(ours)
    groups = timm.optim.param_groups_weight_decay(theirs, 0.1)
    optimisers = (
        build_optimiser(ours.parameters(), Optimiser("lars", weight_decay=0.1)),
        timm.optim.Lars(groups, momentum=0.9, trust_coeff=0.02, trust_clip=True),
    )
    for lr in (0.5, 0.001, 0.2):
        for network, optimiser in zip((ours, theirs), optimisers, strict=True):
            for group in optimiser.param_groups:
                group["lr"] = lr
            optimiser.zero_grad()
            network(inputs).square().mean().backward()
            optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
