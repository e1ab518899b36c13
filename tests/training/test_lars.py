import copy

import timm.optim
import torch
from torch import nn

from ferryman.training.optimisers import build_optimiser
from ferryman.training.recipe import Optimiser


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
