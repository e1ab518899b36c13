"""Training on more than two views of each image."""

from unittest import mock

import numpy as np
import pytest
import torch

import ferryman
from ferryman.objectives import DistributionMatching, Objective, SimCLR
from ferryman.objectives.base import mean_over_pairs
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.plan import PretrainPlan, Request
from ferryman.views.operations import upload
from tests.helpers import pictures


class Gap(Objective):
    def loss(self, first, second, labels):
        gap = (first - second).square().mean()
        return gap, {"gap": gap}


def random_views(count, width):
    return torch.randn(count, 6, width, generator=torch.Generator().manual_seed(width)).double()


def plan_and_batches(out, pixels, **options):
    ferryman.pretrain(pixels, out=out, steps=0, batch_size=6, device="cpu", **options)
    plan = PretrainPlan.from_dict(load_checkpoint(out).plan)
    shapes = np.full((len(pixels), 2), pixels.shape[1])
    return plan, Batches(pixels, shapes, None, plan, ProcessGroup(torch.device("cpu")))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_the_mean_squared_gap_over_pairs_is_twice_the_variance(count):
    views, objective = random_views(count, 5), Gap()
    expected = 2 * views.var(dim=0).mean()
    torch.testing.assert_close(mean_over_pairs(objective, views, None, None), expected)
    torch.testing.assert_close(objective.terms["gap"], expected)


@pytest.mark.parametrize(
    "objective",
    [SimCLR(feature_weight=1.0), DistributionMatching(5, cost="cross-entropy", on_features=True)],
)
def test_every_pair_counts_once_with_its_own_features_in_any_order(objective):
    outputs, features = random_views(4, 5), random_views(4, 7)
    each = [
        objective(outputs[i], outputs[j], None, (features[i], features[j]))
        for i in range(4)
        for j in range(4)
        if i != j
    ]
    for order in ([0, 1, 2, 3], [2, 0, 3, 1]):
        found = mean_over_pairs(objective, outputs[order], None, features[order])
        torch.testing.assert_close(found, torch.stack(each).mean())


def test_each_block_of_a_batch_shows_the_same_images_and_every_other_is_a_second_view(tmp_path):
    flat = np.arange(10, 100, 10, dtype=np.uint8)[:, None, None, None].repeat(3, axis=3)
    pixels = flat.repeat(16, axis=1).repeat(16, axis=2)
    recipe = {"views": {"jitter_probability": 0.0}}
    plan, batches = plan_and_batches(tmp_path / "a", pixels, recipe=recipe)
    expected = pixels[batches.rows(0), 0, 0, 0] / 255
    for views, _ in (batches(0), batches.assemble(*on_accelerator(batches))):
        np.testing.assert_allclose(views.mean(dim=(1, 2, 3)), np.tile(expected, 4), atol=1e-3)
    assert plan.views_per_step == len(views)
    plan, _ = plan_and_batches(tmp_path / "b", pixels, recipe={"second_view": {"hue": 0.3}})
    assert [each.hue for each in plan.view_settings()] == [0.1, 0.3, 0.1, 0.3]


def on_accelerator(batches):
    with mock.patch.object(batches, "_device", torch.device("meta")):
        prepared = batches._prepare(0)
    return [upload(each, torch.device("cpu")) for each in prepared]


@pytest.mark.parametrize(
    "options", [{"matcher": "critic"}, {"objective": DistributionMatching(8, matcher="critic")}]
)
def test_a_critic_refuses_further_views(options):
    with pytest.raises(ferryman.FerrymanError, match="exactly two views"):
        Request(**options, recipe={"views_per_image": 3}).recipe_for("smallnet")


def test_a_run_that_was_stored_without_the_setting_keeps_two_views(tmp_path):
    plan, _ = plan_and_batches(tmp_path, pictures()[0])
    stored = plan.to_dict()
    del stored["recipe"]["views_per_image"]
    assert len(PretrainPlan.from_dict(stored).view_settings()) == 2


def test_a_users_own_loss_and_the_critic_get_two_views_unless_more_are_asked_for():
    def shape(**options):
        recipe = Request(**options).recipe_for("smallnet")
        return recipe.views_per_image, recipe.batch_size

    assert shape() == (4, 128)
    assert shape(objective=Gap()) == shape(matcher="critic") == (2, 256)
    assert shape(objective=Gap(), recipe={"views_per_image": 3, "batch_size": 9}) == (3, 9)
