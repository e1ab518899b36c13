import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from ferryman import FerrymanError
from ferryman.objectives import Distillation, SimCLR, VICReg
from ferryman.objectives.distillation import WithDistillation


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return *torch.randn(3, 6, 4).double(), torch.randn(2, 6, 9).double()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def test_against_a_loop(batch):
    first, second, teacher, features = (each.numpy() for each in batch)
    wanted, flat = np.tile(unit(teacher), (2, 1)), features.reshape(12, 9)
    seen, divergences = unit(flat - flat.mean(axis=0)), []
    for i in range(12):
        others = [j for j in range(12) if j % 6 != i % 6]
        divergences.append(entropy(*(softmax(z[others] @ z[i] / 0.2) for z in (wanted, seen))))
    error = np.mean((np.vstack([first, second]) - 2 * wanted) ** 2)
    objective = Distillation(temperature=0.2, similarity_weight=3.0, error_weight=0.5)
    assert objective(*batch).item() == pytest.approx(3 * np.mean(divergences) + 0.5 * error)


def test_similarities_ignore_turns_shifts_and_scales(batch):
    first, second, teacher, features = batch
    turn, other = (torch.linalg.qr(torch.randn(n, n).double()).Q for n in (9, 4))
    objective = Distillation(error_weight=0)
    moved = objective(second, first, 3 * teacher @ other, 5 * features @ turn + 1)
    torch.testing.assert_close(moved, objective(*batch))


def test_a_silent_head_has_an_error_of_one(batch):
    silent = torch.zeros(6, 4)
    assert Distillation(similarity_weight=0)(silent, silent, batch[2]).item() == pytest.approx(1)


def test_beside_a_method_the_losses_add(batch):
    first, second, _, features = batch
    both, method = WithDistillation(SimCLR(feature_weight=1), 4.0), SimCLR(feature_weight=1)
    distillation = Distillation(similarity_weight=4.0, error_weight=0)(*batch)
    torch.testing.assert_close(both(*batch), method(first, second, None, features) + distillation)
    assert set(both.terms) == {"on_features", "teacher_divergence"}


@pytest.mark.parametrize("teacher", [None, torch.zeros(6), torch.ones(5, 4), torch.ones(6, 3)])
def test_a_missing_or_misshapen_teacher_is_refused(batch, teacher):
    with pytest.raises(FerrymanError, match="teacher's"):
        Distillation()(*batch[:2], teacher, batch[3])


def test_simclr_on_features_is_simclr_of_the_centred_features(batch):
    first, second, _, features = batch
    expected = SimCLR()(first, second) + 3 * SimCLR()(*(features - features.mean(dim=(0, 1))))
    torch.testing.assert_close(SimCLR(feature_weight=3)(first, second, None, features), expected)


def test_vicreg_on_features_that_outnumber_the_images(batch):
    first, second, _, features = batch
    scaled = features.numpy() / np.sqrt(features.flatten(0, 1).var(dim=0).mean().item() + 1e-4)
    squares = sum((np.triu(np.cov(view.T), 1) ** 2).sum() * 2 / 9 for view in scaled)
    objective = VICReg(invariance_weight=0, variance_weight=0, feature_weight=1)
    objective(first, second, None, features)
    assert objective.terms["on_features"].item() == pytest.approx(squares * 4 / 9)
