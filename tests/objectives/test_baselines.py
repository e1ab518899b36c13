"""Each loss against a slow one written from its formula, against lightly, and in closed form."""

import math

import pytest
import torch

from ferryman import FerrymanError, objectives
from tests.helpers import theory_case


def unit(z):
    return z / z.norm()


def slow_simclr(a, b):
    points, n = [unit(z) for z in (*a, *b)], len(a)
    total = 0
    for i, z in enumerate(points):
        others = sum((z @ other / 0.2).exp() for j, other in enumerate(points) if j != i)
        total -= ((z @ points[(i + n) % (2 * n)] / 0.2).exp() / others).log()
    return total / (2 * n)


def slow_barlow(a, b):
    def standard(column):
        return (column - column.mean()) / (column.var(correction=0) + 1e-5).sqrt()

    total = 0
    for i, x in enumerate(a.T):
        for j, y in enumerate(b.T):
            c = (standard(x) * standard(y)).mean()
            total += (1 - c) ** 2 if i == j else 0.0051 * c**2
    return total


def slow_vicreg(a, b):
    n, d = a.shape
    total = 25 * ((a - b) ** 2).sum() / (n * d)
    for view in (a, b):
        for i, x in enumerate(view.T):
            total += 25 * (1 - (x.var() + 1e-4).sqrt()).clamp(min=0) / (2 * d)
            for y in (y for j, y in enumerate(view.T) if j != i):
                total += ((x - x.mean()) @ (y - y.mean()) / (n - 1)) ** 2 / d
    return total


def slow_spectral(a, b, mu=2.0):
    a, b = ([z if z.norm() < mu**0.5 else unit(z) * mu**0.5 for z in view] for view in (a, b))
    n = len(a)
    negative = sum((a[i] @ b[j]) ** 2 for i in range(n) for j in range(n) if i != j) / (n * (n - 1))
    return (negative - 2 * sum(x @ y for x, y in zip(a, b, strict=True)) / n) / mu


def slow_k_negative(of_margins):
    def loss(a, b):
        n, total = len(a), 0
        for x, y in ((a, b), (b, a)):
            for i in range(n):
                gaps = [4 * unit(x[i]) @ (unit(y[i]) - unit(y[(i + j) % n])) for j in (1, 2, 3)]
                total += of_margins(gaps)
        return total / (2 * n)

    return loss


SLOW = {
    "simclr": (objectives.SimCLR(), slow_simclr),
    "barlow": (objectives.BarlowTwins(), slow_barlow),
    "vicreg": (objectives.VICReg(), slow_vicreg),
    "spectral": (objectives.Spectral(squared_radius=2.0), slow_spectral),
    "hinge": (objectives.Hinge(negatives=3), slow_k_negative(lambda v: (1 - min(v)).clamp(min=0))),
    "logistic": (
        objectives.Logistic(negatives=3),
        slow_k_negative(lambda v: (1 + sum((-x).exp() for x in v)).log2()),
    ),
}


def two_views():
    return 0.7 * torch.randn(
        2, 7, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64
    )


def assert_same_value_and_gradient(ours, theirs):
    views = two_views().requires_grad_()
    losses = [loss(*views) for loss in (ours, theirs)]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, views)[0] for loss in losses))


@pytest.mark.parametrize("name", SLOW)
def test_against_the_formula(name):
    assert_same_value_and_gradient(*SLOW[name])


@pytest.mark.parametrize("name", ["simclr", "barlow", "vicreg"])
def test_against_lightly(name, monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # Or it would ask its makers' server.
    loss = pytest.importorskip("lightly.loss")
    theirs = {
        "simclr": loss.NTXentLoss(0.2),
        "barlow": loss.BarlowTwinsLoss(0.0051),
        "vicreg": loss.VICRegLoss(),
    }
    assert_same_value_and_gradient(SLOW[name][0], theirs[name])


@pytest.mark.parametrize("name", SLOW)
def test_swapping_views_rolling_images_and_reordering_axes_change_nothing(name):
    objective, (a, b) = SLOW[name][0], two_views()
    torch.testing.assert_close(
        objective(a, b), objective(b.roll(2, 0).flip(1), a.roll(2, 0).flip(1))
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("simclr", math.log(7)),
        ("barlow", 4),
        ("vicreg", 24.75),
        ("spectral", 0),
        ("hinge", 1),
        ("logistic", 2),
    ],
)
def test_the_value_at_collapse(name, expected):
    assert SLOW[name][0](torch.ones(4, 4), torch.ones(4, 4)).item() == pytest.approx(
        expected, abs=1e-5
    )


def test_supervised():
    labels = torch.arange(7) % 5

    def slow(a, b):
        rows = [(z, label) for view in (a, b) for z, label in zip(view, labels, strict=True)]
        return -sum((z[label].exp() / z.exp().sum()).log() for z, label in rows) / 14

    loss = objectives.Supervised()
    assert_same_value_and_gradient(lambda a, b: loss(a, b, labels), slow)
    torch.testing.assert_close(loss(*two_views(), labels), loss(*two_views() + 3, labels))
    assert loss(*torch.zeros(2, 7, 5), labels).item() == pytest.approx(math.log(5))


def test_nt_xent_case():
    case = theory_case("batch_losses")
    views = (torch.tensor(case["input"][key]).double() for key in ("view_1", "view_2"))
    loss = objectives.SimCLR(temperature=case["input"]["temperature"])(*views)
    assert loss.item() == pytest.approx(case["expected"]["nt_xent"])


def test_losses_stay_in_float32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert objectives.SimCLR()(*two_views().bfloat16()).dtype == torch.float32


def test_unequal_views_are_refused():
    with pytest.raises(FerrymanError, match="shapes"):
        objectives.SimCLR()(torch.ones(4, 3), torch.ones(3, 3))
