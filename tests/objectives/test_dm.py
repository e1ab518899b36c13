import numpy as np
import ot
import pytest
import torch
from torch import nn

from ferryman import FerrymanError
from ferryman.objectives import DistributionMatching, critic
from ferryman.objectives.dm import alignment_loss
from ferryman.objectives.reference import ReferenceDistribution
from ferryman.objectives.transport import TransportMatcher
from tests.helpers import theory_case

ON_FEATURES = {"cost": "cross-entropy", "on_features": True, "temperature": 0.3}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_batch_losses_case():
    case = theory_case("batch_losses")
    given = {key: torch.tensor(value, dtype=torch.float64) for key, value in case["input"].items()}
    linear = nn.Linear(2, 1, bias=False).double()
    linear.weight.data = given["critic"][None]
    points = torch.cat([given["view_1"], given["view_2"]])
    drawn = ReferenceDistribution(2, 2, 0.1, 1, None).around(given["centres"], given["noise"])
    paired = drawn.repeat(2, 1)
    found = {
        "reference": drawn,
        "alignment_loss": alignment_loss(given["view_1"], given["view_2"]),
        "critic_gap": critic.critic_gap(linear, points, drawn),
        "gradient_penalty": critic.gradient_penalty(linear, points, paired),
        "critic_loss": critic.critic_loss(linear, points, paired, 1.0),
    }
    objective = DistributionMatching(2, matcher="critic", match_weight=1.0).eval()
    objective.matcher.critic, objective.reference.sample = linear, lambda n: paired
    found["encoder_loss"] = objective(given["view_1"], given["view_2"])
    for name, value in found.items():
        np.testing.assert_allclose(value.detach(), case["expected"][name], err_msg=name)


def test_a_linear_critic_has_a_closed_form_loss():
    linear = nn.Linear(2, 1, bias=False).requires_grad_(False)
    linear.weight.copy_(torch.tensor([[3.0, 4]]))  # Its gradient has the length 5 everywhere.
    first, second, drawn = torch.eye(2), torch.eye(2).flip(0), -torch.eye(2).repeat(2, 1)
    points = torch.cat([first, second])
    assert critic.critic_loss(linear, points, drawn, 0.5).item() == pytest.approx(0.5 * 4**2 - 7)
    objective = DistributionMatching(2, matcher="critic", match_weight=3.0).eval()
    objective.matcher.critic, objective.reference.sample = linear, lambda n: drawn
    assert objective(5 * first, second).item() == pytest.approx(2 + 3 * 7)


def test_the_perceptron_critics_loss_agrees_with_finite_differences():
    network = DistributionMatching(3, matcher="critic").double().matcher.critic
    points, drawn = torch.randn(2, 6, 3, dtype=torch.float64)
    with torch.random.fork_rng(devices=[]):
        positions = torch.rand(6, dtype=torch.float64)
    ours, expected = critic.critic_loss(network, points, drawn, 2.0), 0
    for point, other, position in zip(points, drawn, positions, strict=True):
        between, steps = point + position * (other - point), 1e-6 * torch.eye(3).double()
        slope = (network(between + steps) - network(between - steps)).norm() / 2e-6
        expected += (2 * (slope - 1) ** 2 - network(point) + network(other)).item() / 6
    assert ours.item() == pytest.approx(expected, rel=1e-5)


def test_a_reference_point_is_its_centre_moved_by_epsilon_and_rescaled():
    reference = ReferenceDistribution(2, 2, 0.75, 10.0, None)
    point = reference.around(torch.tensor([[1.0, 0]]), noise=torch.tensor([[0, 9.0]]))
    torch.testing.assert_close(point, torch.tensor([[8.0, 6]]))


def test_the_reference_has_its_radius_spread_and_weights():
    reference = ReferenceDistribution(4, 6, 0.1, 3.0, [5, 1, 1, 1, 1, 1])
    points = reference.sample(1000)
    cosines, parts = (points @ reference.axes.T / 3).max(dim=1)
    torch.testing.assert_close(points.norm(dim=1), torch.full((1000,), 3.0))
    assert np.sqrt(1 - 0.1**2) - 1e-6 <= cosines.min() < 0.999
    assert parts.bincount().tolist() == pytest.approx([500, 100, 100, 100, 100, 100], abs=1)


def test_transport_agrees_with_pot_in_value_and_gradient():
    weights = np.array([0.4, 0.3, 0.2, 0.1])
    reference = ReferenceDistribution(4, 4, 0.0, 2.0, weights.tolist()).double()
    raw = torch.randn(10, 4, dtype=torch.float64, requires_grad=True)
    points = 2 * nn.functional.normalize(raw, dim=1)
    ours = TransportMatcher(0.3, 500, True, False, None)(points, reference)

    def cost_of(others, mass, barred=0):
        cost = (points[:, None] - others).square().sum(dim=2)
        plan = ot.sinkhorn(
            np.full(10, 0.1), mass, cost.detach().numpy() + barred, 0.3 * 2 * 2**2, stopThr=1e-13
        )
        return (torch.tensor(plan) * cost).sum()

    own = cost_of(points, np.full(10, 0.1), 1e3 * np.tile(np.eye(5), (2, 2)))
    theirs = cost_of(2 * reference.axes, weights) - own / 2
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)
    gradients = [torch.autograd.grad(loss, raw, retain_graph=True)[0] for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-6, rtol=0)


@pytest.mark.parametrize("parts", [3, 4, 7])
def test_the_loss_on_features_agrees_with_pot_in_value_and_gradient(parts):
    weights = np.arange(1, parts + 1) / sum(range(parts + 1))
    objective = DistributionMatching(
        4, parts=parts, part_weights=weights.tolist(), radius=2.0, iterations=500, **ON_FEATURES
    ).double()
    raw = [torch.randn(10, d, dtype=torch.float64, requires_grad=True) for d in (4, 6)]
    ours = objective(*raw[0].chunk(2), features=raw[1].chunk(2))

    def plan_for(cost, mass, entropy):
        cost = cost.detach().numpy()
        return torch.tensor(ot.sinkhorn(np.full(10, 0.1), mass, cost, entropy, stopThr=1e-13))

    centred = raw[1] - raw[1].mean(dim=0)
    points, features = (nn.functional.normalize(each, dim=1) for each in (raw[0], centred))
    surprise = -(points @ objective.reference.axes.T / 0.8).softmax(dim=1).log()
    others_plan = plan_for(surprise, weights, 0.5 / 0.8)[[5, 6, 7, 8, 9, 0, 1, 2, 3, 4]]
    apart = (features[:, None] - features).square().sum(dim=2)
    own_plan = plan_for(apart + 1e3 * torch.eye(5).repeat(2, 2), np.full(10, 0.1), 2 * 0.3)
    match = 1.6 * (others_plan * surprise).sum() - (own_plan * apart).sum() / 2
    theirs = 2**2 * (apart.diagonal(5).mean() + 6 * match + 2.5 * centred.norm(dim=1).log().var())
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(loss, raw) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


def test_features_may_move_turn_and_grow_and_even_coincide():
    objective, outputs = DistributionMatching(4, **ON_FEATURES), torch.randn(2, 9, 4)
    features, turn = torch.randn(2, 9, 6), torch.linalg.qr(torch.randn(6, 6)).Q
    moved = 7 * features @ turn + 3
    torch.testing.assert_close(*(objective(*outputs, features=f) for f in (features, moved)))

    alike = torch.ones(2, 9, 6, requires_grad=True)
    objective(*torch.zeros(2, 9, 4), features=alike).backward()
    assert alike.grad.isfinite().all()
    assert objective.terms["match"].item() == pytest.approx(1.6 * np.log(4) - 1)


@pytest.mark.parametrize("features", [None, torch.zeros(2, 5, 6), torch.zeros(6, 6)])
def test_missing_or_misshapen_features_are_refused(features):
    with pytest.raises(FerrymanError, match=r"Pass features=\(first, second\)"):
        DistributionMatching(4, **ON_FEATURES)(*torch.randn(2, 3, 4), features=features)


def test_swapping_pulls_each_view_to_the_others_target():
    sharp = {"epsilon": 0.0, "temperature": 0.03, "debias": False}
    for swap, expected in ((False, 0), (True, 2)):
        objective = DistributionMatching(4, swap=swap, **sharp)
        objective(objective.centres(), objective.centres().roll(1, 0))
        assert objective.terms["match"].item() == pytest.approx(expected, abs=1e-4)


def test_closed_forms_and_invariance():
    plain = DistributionMatching(4, epsilon=0.0, temperature=0.03, debias=False, match_weight=1.0)
    centres = plain.centres()
    assert plain(centres, centres).item() == pytest.approx(0, abs=1e-5)
    collapsed = centres[:1].repeat(4, 1)  # Three quarters must travel √2.
    assert plain(collapsed, collapsed).item() == pytest.approx(1.5, abs=1e-4)
    objective, (a, b) = DistributionMatching(4, epsilon=0.0), torch.randn(2, 9, 4)
    torch.testing.assert_close(objective(a, b), objective(5 * b.flip(0), a.flip(0)))


@pytest.mark.parametrize(("updates", "expected"), [(0.2, 2), (5, 50)])
def test_the_critic_trains_itself_at_its_ratio_and_leaves_no_gradient(updates, expected):
    objective = DistributionMatching(4, matcher="critic", critic_updates=updates)
    views = torch.randn(2, 6, 4, requires_grad=True)
    for _ in range(10):
        loss = objective(*views)
    assert views.grad is None
    loss.backward()
    assert views.grad.abs().sum() > 0 and all(p.grad is None for p in objective.parameters())
    assert next(iter(objective.matcher.optimiser.state.values()))["step"] == expected


@pytest.mark.parametrize("matcher", ["transport", "critic"])
def test_bunched_points_spread_over_the_parts(matcher):
    objective = DistributionMatching(4, matcher=matcher)
    points = nn.Parameter(objective.centres()[:1] + 0.2 * torch.randn(32, 4))
    optimiser = torch.optim.Adam([points], 0.05)
    before = objective.diagnose(points)["effective_parts"]
    for _ in range(80):
        optimiser.zero_grad()
        objective(points, points).backward()
        optimiser.step()
    assert before < 1.2 and objective.diagnose(points)["effective_parts"] > 3
