import numpy as np
import pytest

from ferryman.stats.sequential import change_prior, evidence, log_e_values

RATES = np.array([0.1, 0.5])


def test_the_prior_of_the_change_sums_to_one():
    steps = np.arange(2_000_000)
    assert change_prior(steps[:50]).sum() == pytest.approx(0.5)
    assert 0.9999 < change_prior(steps).sum() < 1


def test_e_values_are_products_over_the_values_in_any_order():
    values, martingales = np.random.default_rng(0).random(30), np.ones(2)
    for value in values:
        martingales += RATES * martingales * (value - 0.4) / 0.4
    assert np.exp(log_e_values(values, 0.4, RATES)) == pytest.approx(martingales)
    assert np.exp(log_e_values(values[::-1], 0.4, RATES)) == pytest.approx(martingales)
    assert evidence(np.log(martingales)) == pytest.approx(np.log(martingales.mean()))


def test_an_e_value_has_mean_one_when_the_mean_is_at_its_limit():
    right, wrong = (np.exp(log_e_values(np.array([each]), 0.2, RATES)) for each in (0.0, 1.0))
    assert 0.8 * right + 0.2 * wrong == pytest.approx([1, 1])


@pytest.mark.parametrize(("mean", "least", "most"), [(0.2, 0.005, 0.1), (0.3, 0.99, 1)])
def test_looking_after_every_step_keeps_the_level(mean, least, most):
    rng, rejected = np.random.default_rng(0), []
    for _ in range(200):
        martingales, highest = np.full(2, -np.inf), -np.inf
        for step, values in enumerate(rng.random((60, 20)) < mean):
            martingales = np.logaddexp(martingales, np.log(change_prior(step))) + log_e_values(
                values, 0.2, RATES
            )
            highest = max(highest, np.logaddexp(*martingales) - np.log(2))
        rejected.append(highest >= np.log(10))
    assert least <= np.mean(rejected) <= most
