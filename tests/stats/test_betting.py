import numpy as np
import pytest

from ferryman.stats.sequential import evidence, log_payoffs, stake

FRACTIONS = np.array([0.1, 0.5])


def test_the_stakes_sum_to_one():
    steps = np.arange(2_000_000)
    assert stake(steps[:50]).sum() == pytest.approx(0.5)
    assert 0.9999 < stake(steps).sum() < 1


def test_payoffs_are_those_of_betting_value_by_value_in_any_order():
    values, wealth = np.random.default_rng(0).random(30), np.ones(2)
    for value in values:
        wealth += FRACTIONS * wealth * (value - 0.4) / 0.4
    assert np.exp(log_payoffs(values, 0.4, FRACTIONS)) == pytest.approx(wealth)
    assert np.exp(log_payoffs(values[::-1], 0.4, FRACTIONS)) == pytest.approx(wealth)
    assert evidence(np.log(wealth)) == pytest.approx(np.log(wealth.mean()))


def test_a_bet_is_fair_when_the_mean_is_at_its_limit():
    right, wrong = (np.exp(log_payoffs(np.array([each]), 0.2, FRACTIONS)) for each in (0.0, 1.0))
    assert 0.8 * right + 0.2 * wrong == pytest.approx([1, 1])


@pytest.mark.parametrize(("mean", "least", "most"), [(0.2, 0.005, 0.1), (0.3, 0.99, 1)])
def test_looking_after_every_step_keeps_the_level(mean, least, most):
    rng, rang = np.random.default_rng(0), []
    for _ in range(200):
        wealth, highest = np.full(2, -np.inf), -np.inf
        for step, values in enumerate(rng.random((60, 20)) < mean):
            wealth = np.logaddexp(wealth, np.log(stake(step))) + log_payoffs(values, 0.2, FRACTIONS)
            highest = max(highest, np.logaddexp(*wealth) - np.log(2))
        rang.append(highest >= np.log(10))
    assert least <= np.mean(rang) <= most
