import ot
import pytest
import torch
from torch.nn import functional

from ferryman import FerrymanError
from ferryman.objectives import DistributionMatching
from ferryman.training.plan import Request


def shaped(dim=8, **settings):
    torch.manual_seed(0)
    return DistributionMatching(dim, matcher="critic", critic="shaped", epsilon=0.0, **settings)


def settled_gap(objective, points):
    objective.matcher.train_critic(points, objective.reference, 2_000)
    return objective.matcher.gap(points, objective.reference).item()


def on_sphere(n, rank, dim=8):
    return functional.normalize(torch.randn(n, rank) @ torch.randn(rank, dim), dim=1)


@pytest.mark.parametrize("quadratic", [0.0, 0.5, 1.0])
@pytest.mark.parametrize(
    "settings", [{}, {"radius": 3.0, "parts": 12}, {"parts": 3, "part_weights": [1, 1, 2]}]
)
def test_it_never_passes_exact_transport_and_the_parts_alone_reach_it(quadratic, settings):
    objective = shaped(quadratic_share=quadratic, **settings)
    points = objective.reference.radius * on_sphere(48, 5)
    masses = objective.reference.weights.double().numpy()
    exact = ot.emd2([], masses / masses.sum(), torch.cdist(points, objective.centres()).numpy())
    gap = settled_gap(objective, points)
    assert 0 < gap <= exact * 1.002
    assert quadratic or gap == pytest.approx(exact, rel=0.01)


def test_the_quadratic_term_measures_the_gap_between_second_moments():
    objective = shaped(quadratic_share=1.0)
    line = on_sphere(32, 1)  # ‖uuᵀ − I/8‖² = 7/8
    assert settled_gap(objective, line) == pytest.approx((7 / 8) ** 0.5 / 2, rel=1e-3)
    assert settled_gap(objective, objective.centres()) == pytest.approx(0, abs=1e-6)


def test_it_is_1_lipschitz_and_ignores_the_order_of_the_points():
    points, (one, other) = on_sphere(40, 2), (shaped(quadratic_share=0.5) for _ in range(2))
    assert settled_gap(one, points) == pytest.approx(settled_gap(other, points.flip(0)), abs=1e-3)
    anywhere = on_sphere(200, 8)
    values = one.matcher.critic(anywhere, one.reference)
    assert ((values[:, None] - values).abs() <= torch.cdist(anywhere, anywhere) + 1e-3).all()


def test_it_tells_ranks_apart_where_exact_transport_hardly_does():
    low, high = (on_sphere(512, rank, 128) for rank in (16, 128))
    exact = [ot.emd2([], [], torch.cdist(z, shaped(128).centres()).numpy()) for z in (low, high)]
    assert exact[0] < 1.02 * exact[1]
    assert settled_gap(shaped(128), low) > 1.3 * settled_gap(shaped(128), high)


def test_the_flag_brings_it_and_the_papers_recipe_does_not():
    def critic_of(**options):
        return Request(**options).recipe_for("convnet").objective.get("critic", "perceptron")

    assert critic_of(matcher="critic") == "shaped"
    assert critic_of(recipe={"objective": {"matcher": "critic"}}) == "shaped"
    assert critic_of(recipe="dm-paper") == critic_of(recipe="dm-paper", matcher="critic")
    assert critic_of(recipe="dm-paper") == "perceptron"
    own = {"objective": {"critic": "perceptron"}}
    assert critic_of(matcher="critic", recipe=own) == "perceptron"


@pytest.mark.parametrize("settings", [{"quadratic_share": 1.5}, {"critic": "mlp"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(FerrymanError, match=next(iter(settings))):
        DistributionMatching(4, **{"matcher": "critic", "critic": "shaped"} | settings)
